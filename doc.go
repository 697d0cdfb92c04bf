// Package kiruna is an SDK for the Aurora scheduler.
//
// A [Client] has a method for each of the scheduler's RPCs. It finds the leader, retries through failovers, and applies a
// write at most once: when a reply is lost it looks for the write's effect, and if it cannot tell, it says so with
// [ErrOutcomeUnknown].
//
// A [Job] describes what to run. [Client.Plan] tells what deploying it would change, and [Client.Deploy] rolls it out.
// The monitors, such as [Client.MonitorJobUpdate], wait for updates, instances and hosts. All monitors on a client
// share their polls, and one that gives up says what it was still waiting for.
//
// Package auroratest has a fake scheduler to test against.
package kiruna
