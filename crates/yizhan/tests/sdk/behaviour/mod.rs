//! One suite, which every backend must pass, but for the capabilities that it lacks.

/// Makes each behaviour a test on `memory:`, `file:` and `yizhan://`, and on a RocketMQ cluster
/// unless it `needs` a capability. There, `topic` says how the usual topic is made.
macro_rules! on_every_backend {
    ($(
        $(#[$marker:ident($($value:ident),+)])?
        async fn $name:ident($broker:ident: $type:ty $(,)?) $body:block
    )*) => {$(
        async fn $name($broker: $type) $body

        mod $name {
            on_every_backend!(@test $name, memory file tcp);
            on_every_backend!(@cluster $name $($marker $($value)+)?);
        }
    )*};
    (@test $name:ident, $($backend:ident)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $backend() {
            crate::broker::patiently(super::$name(&crate::broker::Broker::$backend().await)).await;
        }
    )*};
    (@cluster $name:ident needs $($capability:ident)+) => {
        const _: &[yizhan::Capability] = &[$(yizhan::Capability::$capability),+];
    };
    (@cluster $name:ident) => {
        on_every_backend!(@cluster $name topic Plain);
    };
    (@cluster $name:ident topic $layout:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "scripts/cluster runs it"]
        async fn cluster() {
            let layout = crate::cluster::Layout::$layout;
            crate::cluster::run(layout, async |broker| super::$name(broker).await).await;
        }
    };
}

mod admin;
mod batching;
mod declaring;
mod deduplicating;
mod delaying;
mod explaining;
mod groups;
mod listener;
mod ordering;
mod receiver;
mod retaining;
mod retries;
mod sending;
mod transactions;
