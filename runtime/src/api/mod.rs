//! The public calls. Each is declared once, and the macros here make its blocking form and its async twin.

/// Runs an operation of [`crate::ops`] on a connection.
macro_rules! run {
    (blocking, $name:expr, $table:expr, $conn:ident, $settings:expr, $op:path $(, $arg:ident = $value:expr)*) => {{
        $(#[allow(clippy::redundant_locals)] let $arg = $value;)*
        let driver = $crate::driver::blocking::Blocking($conn);
        let mut session = $crate::session::Session::new(driver, $table, $settings);
        let table = session.table;
        let call = std::pin::pin!($op(&mut session $(, $arg)*));
        futures_lite::future::block_on($crate::types::observe::call($name, table, call))
    }};
    (asynchronous, $name:expr, $table:expr, $conn:ident, $settings:expr, $op:path $(, $arg:ident = $value:expr)*) => {{
        let (table, settings) = ($table, $settings);
        async move {
            $(#[allow(clippy::redundant_locals)] let $arg = $value;)*
            let driver = $crate::driver::asynchronous::Async::new($conn);
            let mut session = $crate::session::Session::new(driver, table, settings);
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
            $model: $crate::model::values::Model<C::Backend>,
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
        #[doc = concat!("The async twin of `", stringify!($name), "`.\n")]
        $(#[$doc])*
        #[cfg(feature = "async")]
        $vis fn $twin<C: $crate::driver::asynchronous::AsyncLockConnection, $($generics)*>(
            $($params)*
        ) -> impl Future<Output = Result<$output, $crate::types::error::Error>> + Send
        where
            $model: $crate::model::values::Model<C::Backend> + Send + Sync,
            $($bounds)*
        {
            run!(asynchronous, stringify!($name), <$model>::LAYOUT.name(), $($run)*)
        }
    )*};
}

/// Declares a trait of calls for every model, and the trait of their async twins.
macro_rules! traits {
    ($(#[$doc:meta])* pub trait $name:ident / $twin:ident { $($calls:tt)* }) => {
        $(#[$doc])*
        pub trait $name: $crate::model::Versioned {
            calls!(blocking, Self, $($calls)*);
        }

        impl<M: $crate::model::Versioned> $name for M {}

        #[doc = concat!("The async twins of [`", stringify!($name), "`].")]
        #[cfg(feature = "async")]
        pub trait $twin: $crate::model::Versioned {
            calls!(asynchronous, Self, $($calls)*);
        }

        #[cfg(feature = "async")]
        impl<M: $crate::model::Versioned> $twin for M {}
    };
}

/// Declares methods together with their async twins.
macro_rules! methods {
    ($model:ty, $($calls:tt)*) => {
        calls!(blocking, $model, $($calls)*);
        calls!(asynchronous, $model, $($calls)*);
    };
}

pub(crate) mod batch;
pub(crate) mod guard;
pub(crate) mod lock;
pub(crate) mod modify;
#[cfg(feature = "async")]
pub(crate) mod modify_async;
pub(crate) mod save;
