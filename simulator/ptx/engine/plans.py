"""Finds the plan for an instruction whose operands, such as descriptors, are known only now.

If the cluster has none yet, the instruction pauses before it has changed anything. Python then
prepares the plan, and the instruction runs again.
"""

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import deferred
from tcsim.machine.marking import settle_all
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import copy_bytes, erase, mixed, same_bytes, start_of, untouched
from tcsim.numerics.routines import routine
from tcsim.ptx.engine.cluster import PLAN_KEY_WORDS, Cluster, Pause, Plans, Warp
from tcsim.ptx.engine.operands import has_lane, register
from tcsim.ptx.engine.ops import PlanKey

CAPACITY = 4096


def new_plans() -> Plans:
    return Plans(
        key=np.zeros(PLAN_KEY_WORDS, np.int64),
        keys=untouched((CAPACITY, PLAN_KEY_WORDS), np.int64),
        addresses=np.zeros(CAPACITY, np.int64),
        buckets=np.zeros(2 * CAPACITY, np.int32),
    )


@internal
def _bucket_for_key(plans: Plans) -> int:
    """Returns the bucket that has the key, or else the empty one where it belongs."""
    digest, buckets = 0, plans.buckets
    for index in range(plans.key_length):
        digest = mixed(digest, plans.key[index])
    bucket = digest & 2 * CAPACITY - 1
    while buckets[bucket]:
        known = start_of(plans.keys[buckets[bucket] - 1])
        if same_bytes(known, start_of(plans.key), 8 * plans.key_length):
            break
        bucket = bucket + 1 & 2 * CAPACITY - 1
    return bucket


@routine
def look_up(cluster: Cluster, key_length: int, pause: Pause) -> int:
    """Returns the address of the plan for `Plans.key`, or pauses and returns zero."""
    plans = cluster.plans
    plans.key_length = key_length
    entry = plans.buckets[_bucket_for_key(plans)]
    if not entry:
        cluster.pause = pause
        return 0
    return int(plans.addresses[entry - 1])


@routine
def add(plans: Plans, address: int) -> None:
    """Enters a plan under the key that was last looked up."""
    copy_bytes(start_of(plans.keys[plans.count]), start_of(plans.key), 8 * plans.key_length)
    plans.addresses[plans.count] = address
    plans.buckets[_bucket_for_key(plans)] = plans.count + 1
    plans.count += 1


@routine
def forget_all(cluster: Cluster) -> None:
    """Empties the table, and does all that was put off and needs a plan, so they can be freed."""
    cluster.plans.count = 0
    erase(cluster.plans.buckets)
    settle_all(cluster.state.shadow)
    deferred.finish(cluster.state.deferred)
    for index in range(len(cluster.warps)):
        deferred.finish(cluster.warps[index].warpgroup.deferred)


@routine
def plan_for(cluster: Cluster, warp: Warp, key: PlanKey, lane: int) -> int:
    """Returns the address of the current instruction's plan for one lane's registers, or zero."""
    words = cluster.plans.key
    words[0] = warp.pc
    for index in range(len(key.rows)):
        words[1 + index] = register(warp, key.rows[index])[lane] & key.masks[index]
    return look_up(cluster, 1 + len(key.rows), Pause.PLAN)


@inlined
def has_plans(cluster: Cluster, warp: Warp, key: PlanKey, active: int) -> bool:
    """Returns whether every active lane has its plan, so that all can run without a pause."""
    for lane in range(WARP_SIZE):
        if has_lane(active, lane) and not plan_for(cluster, warp, key, lane):
            return False
    return True
