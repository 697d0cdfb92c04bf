// Package monitor has what a client's monitors share. Its feeds turn the jobs, hosts and updates that they watch into
// few requests. Its waits decide when a job's tasks are as they should be, and say why they are not.
package monitor
