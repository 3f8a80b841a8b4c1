//! The public calls. Each is declared once, and the macros here make its blocking form, its async twin, and the short
//! forms of both.

/// Runs an operation of [`crate::ops`] on a connection. `$options` are a chain's, or just settings.
macro_rules! run {
    (blocking, $name:expr, $table:expr, $conn:ident, $options:expr, $op:path $(, $arg:ident = $value:expr)*) => {{
        $(#[allow(clippy::redundant_locals)] let $arg = $value;)*
        let driver = $crate::driver::blocking::Blocking($conn);
        let mut session = $crate::session::Session::new(driver, $table, $options);
        let table = session.table;
        let call = std::pin::pin!($op(&mut session $(, $arg)*));
        futures_lite::future::block_on($crate::types::observe::call($name, table, call))
    }};
    (asynchronous, $name:expr, $table:expr, $conn:ident, $options:expr, $op:path $(, $arg:ident = $value:expr)*) => {{
        let table = $table;
        async move {
            $(#[allow(clippy::redundant_locals)] let $arg = $value;)*
            let driver = $crate::driver::asynchronous::Async::new($conn);
            let mut session = $crate::session::Session::new(driver, table, $options);
            let result = $crate::types::observe::call($name, table, std::pin::pin!($op(&mut session $(, $arg)*))).await;
            session.finish();
            result
        }
    }};
}

/// Declares calls on the model `$model`, whose connection parameter has the type `C`.
macro_rules! calls {
    (blocking, $model:ty, $(
        $(#[$doc:meta])*
        $vis:vis fn $name:ident / $twin:ident [$($generics:tt)*] ($($params:tt)*) -> $output:ty
        where [$($bounds:tt)*] { $($run:tt)* }
    )*) => {$(
        $(#[$doc])*
        $vis fn $name<C: $crate::driver::blocking::LockConnection, $($generics)*>(
            $($params)*
        ) -> Result<$output, $crate::types::error::Error>
        where
            $model: $crate::model::values::Record<C::Backend>,
            $($bounds)*
        {
            run!(blocking, stringify!($name), <$model>::LAYOUT.name(), $($run)*)
        }
    )*};
    (asynchronous, $model:ty, $(
        $(#[$doc:meta])*
        $vis:vis fn $name:ident / $twin:ident [$($generics:tt)*] ($($params:tt)*) -> $output:ty
        where [$($bounds:tt)*] { $($run:tt)* }
    )*) => {$(
        #[doc = concat!("The async twin of `", stringify!($name), "`.")]
        #[cfg(feature = "async")]
        $vis fn $twin<C: $crate::driver::asynchronous::AsyncLockConnection, $($generics)*>(
            $($params)*
        ) -> impl Future<Output = Result<$output, $crate::types::error::Error>> + Send
        where
            $model: $crate::model::values::Record<C::Backend> + Send + Sync,
            $($bounds)*
        {
            run!(asynchronous, stringify!($name), <$model>::LAYOUT.name(), $($run)*)
        }
    )*};
}

/// Declares methods together with their async twins.
macro_rules! methods {
    ($model:ty, $($calls:tt)*) => {
        calls!(blocking, $model, $($calls)*);
        calls!(asynchronous, $model, $($calls)*);
    };
}

/// Declares calls as the ends of a `Policy<M, S, T>`. One that is `on` a row takes it after the connection.
macro_rules! chained {
    ($(
        $(#[$doc:meta])*
        fn $name:ident / $twin:ident [$($generics:tt)*] $(on $row:ident [$($borrow:tt)?])?
        ($($param:ident: $type:ty),* $(,)?) -> $output:ty
        where [$($bounds:tt)*] { $($run:tt)* }
    )*) => {
        methods! { M, $(
            $(#[$doc])*
            pub fn $name / $twin [$($generics)*] (self, conn: &mut C, $($row: $($borrow)? M,)? $($param: $type),*) -> $output
            where [S: $crate::model::filters::Filters<C::Backend>, T: $crate::model::filters::NamesTenant<M::Tenant>, $($bounds)*]
            { conn, self.into_options(), $($run)* }
        )*}
    };
}

/// Declares the short forms of the calls that `chained` declares. One that is `on` a row is a method of that row.
macro_rules! short {
    ($(
        $(#[$doc:meta])*
        fn $name:ident / $twin:ident [$($generics:tt)*] $(on $row:ident [$($borrow:tt)?])?
        ($($param:ident: $type:ty),* $(,)?) -> $output:ty
        where [$($bounds:tt)*] { $($run:tt)* }
    )*) => {$(
        #[doc = concat!("The short form of [`Policy::", stringify!($name), "`].")]
        fn $name<C: LockConnection, $($generics)*>(
            $($($borrow)? self,)? conn: &mut C, $($param: $type),*
        ) -> Result<$output, Error>
        where
            Self: Record<C::Backend>,
            (): NamesTenant<Self::Tenant>,
            $($bounds)*
        {
            $(let $row = self;)?
            Self::policy().$name(conn, $($row,)? $($param),*)
        }

        #[doc = concat!("The short form of [`Policy::", stringify!($twin), "`].")]
        #[cfg(feature = "async")]
        fn $twin<C: AsyncLockConnection, $($generics)*>(
            $($($borrow)? self,)? conn: &mut C, $($param: $type),*
        ) -> impl Future<Output = Result<$output, Error>> + Send
        where
            Self: Record<C::Backend> + Send + Sync,
            (): NamesTenant<Self::Tenant>,
            $($bounds)*
        {
            $(let $row = self;)?
            Self::policy().$twin(conn, $($row,)? $($param),*)
        }
    )*};
}

// Each of the first modules has a macro that lists its calls, from which `short` makes their short forms.
#[macro_use]
mod save;
#[macro_use]
mod insert;
#[macro_use]
mod guard;
#[macro_use]
mod batch;
#[macro_use]
mod lock;
pub(crate) mod modify;
#[cfg(feature = "async")]
pub(crate) mod modify_async;
pub(crate) mod short;
