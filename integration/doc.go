// Package integration tests the SDK, through its public API, against whichever scheduler the environment names.
// The tests need the build tag "integration"; docs/development/testing.md lists their settings.
//
// They may be pointed at a real cluster. So a scenario relies on nothing that only the fake does, works on jobs from
// newService, drains only hosts from reserveHosts, and calls nothing that stops a scheduler or erases its state.
package integration
