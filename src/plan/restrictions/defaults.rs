//! What every launch has: a private `/dev/shm`, and a way to make's FIFO and ssh's agent.

use std::env;
use std::path::PathBuf;

use super::collector::{Collector, Limit, Restriction};
use crate::boundary::{Enforcer, Isolation, Kind, Place, Platform};
use crate::paths::within;
use crate::plan::SHARED_MEMORY;
use crate::plan::candidate::{Lookup, Scope};
use crate::plan::grants::devices::jobserver;
use crate::policy::{Need, Origin};

pub(super) fn add(out: &mut Collector<'_>, enforcer: Enforcer, isolate: &[Isolation]) {
    let (site, origin, need) = (out.site, Origin::Default, Need::Incidental);
    let shown = Restriction::protect(&origin, need, Scope::DISCARDED);
    let scratch = Restriction { limit: Limit::Scratch, origin, need, scope: Scope::EVERYWHERE };
    if enforcer.platform == Platform::Linux
        && let Some(shm) = out.find(SHARED_MEMORY.as_ref(), &scratch)
        && let Some(object) = shm.object.filter(|object| object.kind == Kind::Directory)
        && !within(&shm.path, &site.root)
    {
        out.add(shm.path, &scratch, Lookup::Found(object), &[]);
    }

    // make and ssh are told these paths by the environment, so a private /tmp must not lose them.
    let mut named: Vec<Place> = jobserver(&site.resolver).into_iter().collect();
    // Inside scratch space a socket counts as writable, which isolating sockets must prevent.
    if !isolate.contains(&Isolation::Sockets)
        && let Some(agent) = env::var_os("SSH_AUTH_SOCK").map(PathBuf::from)
        && agent.is_absolute()
    {
        named.extend(site.resolver.optional(&agent, &[Kind::Socket]));
    }
    for Place { path, object } in named {
        out.add(path, &shown, Lookup::Found(object), &[]);
    }
}
