//! One suite for all completion readers, and what is particular to each.

mod direct;
mod extended;
mod rig;
mod suite;
mod waiting;

/// Makes each named function of the calling module a test of each reader.
macro_rules! on_readers {
    ([$($module:ident: $reader:ty),*], $tests:tt) => {
        $(crate::on_readers!($module: $reader, $tests);)*
    };
    ($module:ident: $reader:ty, [$($test:ident,)*]) => {
        mod $module {
            use farside_verbs::*;
            $(
                #[test]
                #[ignore = "needs an RDMA device"]
                fn $test() {
                    super::$test::<$reader>();
                }
            )*
        }
    };
}
use on_readers;
