//! The messages that linn's processes exchange. They are not a public interface:
//! a coordinator and its executors run the same version.

/// What the planner hands to the scheduler, and the scheduler to executors.
#[allow(clippy::large_enum_variant)]
pub mod plan {
    tonic::include_proto!("linn.plan");
}

/// The control stream between a coordinator and an executor, and the tickets of exchanges.
#[allow(clippy::large_enum_variant)]
pub mod cluster {
    tonic::include_proto!("linn.cluster");
}
