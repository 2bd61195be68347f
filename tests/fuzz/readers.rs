//! Gives the same bytes to every reader of untrusted input.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    inbounds::fuzz::arguments(bytes);
    inbounds::fuzz::policy(bytes);
    inbounds::fuzz::git(bytes);
    inbounds::fuzz::ssh(bytes);
    inbounds::fuzz::store(bytes);
});
