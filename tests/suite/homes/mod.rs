//! Real homes and repositories: no work is lost there, and programs find what they would outside.
#![cfg(target_os = "linux")]

mod empty_home;
mod repositories;
mod small_faults;
mod throwaway;

const THROWAWAY: &str = "ib --preset throwaway --preset git";
