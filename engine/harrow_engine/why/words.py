"""What each obstacle is called."""

from harrow_engine.scheduler.rules import Obstacle

# For each reason: the obstacle, in words that hold no count and so seldom change; and what would remove it.
_WORDS = {
    "SetAside": ("it is set aside: {}", "mend the cause and edit or retry the job, or delete it"),
    "PolicySetAside": ("{}", "mend that resource, or delete it"),
    "BladesSetAside": ("its blades are set aside: {}", "restart them"),
    "BeingChanged": ("a {} of many of its tasks is under way", "wait"),
    "BeingPrepared": ("its tasks are being sorted into the queue", "wait"),
    "KeptFailing": ("{}", "mend the cause, then retry or skip the failed tasks"),
    "WaitingForApproval": (
        "step {} waits for its scout frames to be approved",
        "look at them, then `harrow approve` the job",
    ),
    "JobPaused": ("the job is paused", "resume it"),
    "WaitingForTime": ("it may not start before {}", "clear spec.after"),
    "WaitingForJob": ("it waits for job {}", "let that job succeed, or take it out of spec.afterJobs"),
    "JobFull": ("the job is at its maxActive", "raise spec.maxActive"),
    "UnknownTier": ("there is no tier {}", "create the Tier, or move the job to another"),
    "UnknownPool": ("there is no pool {}", "create the Pool, or move the job to another"),
    "UnknownLimit": ("there is no limit {}", "create the Limit, or take it out of the job"),
    "TierPaused": ("tier {} is paused", "resume the tier, or move the job to another"),
    "BranchPaused": ("branch {} is paused", "resume the branch"),
    "BranchFull": ("branch {} is at its maxRunningTasks", "raise the branch's maxRunningTasks"),
    "BranchRate": ("branch {} is at its maxTasksPerSecond", "raise the branch's maxTasksPerSecond"),
    "BranchHostFull": ("branch {} is at its maxRunningTasksPerHost", "raise that cap, or add hosts"),
    "HostMask": ("the host masks of branch {} rule out every blade", "change the masks, or add a host that matches"),
    "LimitFull": ("limit {} is full", "wait for a holder to finish, or raise the limit's max"),
    "OwnerLimitFull": ("its owner is at the maxPerOwner of limit {}", "raise the limit's maxPerOwner"),
    "JobLimitFull": ("the job is at the maxPerJob of limit {}", "raise the limit's maxPerJob"),
    "HostLimitFull": ("each host is at the maxPerHost of limit {}", "raise that cap, or add hosts"),
    "FarmFull": ("the farm is at its cap on running commands", "raise scheduling.maxConcurrentDispatch"),
    "NoProvider": ("no blade or pool provides {}", "add that to a pool's or a blade's provides, or change the service"),
    "PoolNotServed": ("no blade serves pool {}", "assign a blade to the pool, or give the Pool blades of its own"),
    "TooLarge": ("no blade or size has {}", "add a larger size or blade, or ask for less"),
    "BladesUnreachable": ("its blades have lost their connection", "check the blades and the network"),
    "BladesDraining": ("its blades are draining", "start another blade"),
    "BladesClosed": ("its blades are closed", "reopen a blade or its host"),
    "HostsBenched": ("its hosts are benched for failing tasks", "wait, or reopen a host"),
    "WaitingForOtherHost": ("a retry waits for a host on which it has not failed", "wait for such a host"),
    "WaitingForSameBlade": ("a task waits for blade {}, which ran an earlier command", "wait for that blade"),
    "WaitingForBlade": ("no blade is free for it", "raise its tier or priority, or add blades"),
    "LaunchesFail": ("the blades of pool {} fail to start", "mend the pool; `harrow get pools` shows its trouble"),
    "NoLicence": ("a task found no licence, and waits to try again", "free a licence"),
    "TaskFailed": ("a failed task holds it up", "retry or skip the failed tasks"),
}

# What is said of the blades that an obstacle rules out, when there are others.
_OF_BLADES = {
    "BranchHostFull": "at the maxRunningTasksPerHost of branch {}",
    "HostMask": "ruled out by the host masks of branch {}",
    "HostLimitFull": "at the maxPerHost of limit {}",
    **dict.fromkeys(("LimitFull", "OwnerLimitFull", "JobLimitFull"), "on a host that cannot have limit {}"),
    "NoProvider": "short of {}",
    "BladesUnreachable": "not connected",
    "BladesSetAside": "set aside",
    "BladesDraining": "draining",
    "BladesClosed": "closed",
    "HostsBenched": "benched",
    "WaitingForOtherHost": "on a host where it has failed",
    "WaitingForSameBlade": "not blade {}, which ran an earlier command",
}


def of_blades(obstacle: Obstacle) -> str:
    return _OF_BLADES[obstacle.reason].format(obstacle.subject)


def summary(obstacle: Obstacle) -> str:
    return _WORDS[obstacle.reason][0].format(obstacle.subject)


def remedy(obstacle: Obstacle) -> str:
    return _WORDS[obstacle.reason][1]
