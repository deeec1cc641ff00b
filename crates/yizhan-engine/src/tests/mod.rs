//! The real engine, threads and all, on a simulated disk and a manual clock.

mod bridging;
mod client;
mod damage;
mod disk_faults;
mod filters;
mod fixture;
mod keys;
mod leases;
mod power_loss;
mod queues;
mod real_files;
mod reclaiming;
mod resends;
