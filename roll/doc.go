// Package roll runs a command, such as a reboot, on each host of a fleet while its jobs stay up.
//
// [Run] takes the hosts one group at a time. It drains each with package drain, runs the command, sees the host go down
// and come back, returns it to service, and waits for the jobs that are pinned to it. It stops if tasks crash on the
// hosts that have had the command. [Plan] shows the groups first.
//
// The scheduler cannot tell which hosts have had the command, so a file holds that: see [State]. It is written before
// each command starts. The same call carries on after a crash, and never repeats a command that may have succeeded.
package roll
