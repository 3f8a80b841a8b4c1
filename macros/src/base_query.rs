//! Reads the chain of calls in `#[diesel(base_query = ..)]`.

use syn::{Expr, Ident};

const ORDERS: [&str; 3] = ["order", "order_by", "then_order_by"];
/// Diesel's methods that choose rows by something other than a condition on each row, or that hide the query's type.
const UNSUPPORTED: [&str; 15] = [
    "inner_join",
    "left_join",
    "left_outer_join",
    "limit",
    "offset",
    "distinct",
    "distinct_on",
    "group_by",
    "having",
    "select",
    "into_boxed",
    "for_update",
    "for_no_key_update",
    "for_share",
    "for_key_share",
];

/// The query without its order, which makes no difference to the rows that it has.
pub fn unordered(query: &Expr) -> Expr {
    match query {
        Expr::MethodCall(call) if ORDERS.iter().any(|name| call.method == name) => unordered(&call.receiver),
        Expr::MethodCall(call) => Expr::MethodCall(syn::ExprMethodCall {
            receiver: Box::new(unordered(&call.receiver)),
            ..call.clone()
        }),
        Expr::Group(group) => unordered(&group.expr),
        Expr::Paren(paren) => unordered(&paren.expr),
        other => other.clone(),
    }
}

/// The first call in the chain that our statements could not honour. The compiler finds those that a function hides.
pub fn unsupported(query: &Expr) -> Option<&Ident> {
    let Expr::MethodCall(call) = query else { return None };
    unsupported(&call.receiver).or(UNSUPPORTED.iter().any(|name| call.method == name).then_some(&call.method))
}
