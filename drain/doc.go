// Package drain empties hosts for maintenance without taking services down.
//
// The scheduler's own drain protects only large production jobs. [Run] protects every job: it marks the hosts
// SCHEDULED, moves a few of each job's tasks at a time, waits for their replacements to be healthy, and has each host
// marked DRAINED as it empties. Only a deadline forces tasks off.
//
// The scheduler holds all the state, so a Run that is interrupted can be made again and carries on. Drains in
// different processes take turns with each other, and with deploys, restarts and scaling, so a job keeps one budget.
//
// [Plan] shows what Run would do, [Monitor] follows a drain that runs elsewhere, [Detach] leaves the work to the
// scheduler, [Cordon] only marks hosts, and [Cancel] returns them to service.
package drain
