// Package realis offers the API of gorealis v2.29 on top of package kiruna, so that a tool written for gorealis gets
// at-most-once writes, fast failover and shared polling by changing two import paths:
//
//	github.com/aurora-scheduler/gorealis/v2/gen-go/…  →  github.com/kiruna-sdk/kiruna/gen-go/…
//	github.com/aurora-scheduler/gorealis/v2           →  github.com/kiruna-sdk/kiruna/realis
//
// The errors of a [Client] match those of package kiruna, such as kiruna.ErrOutcomeUnknown, under errors.Is and
// errors.As. New programs should use package kiruna itself.
//
// The differences from gorealis, and the kiruna call for each of these, are in docs/guides/gorealis.md.
package realis

// VERSION is sent in the User-Agent header. It has the value that it has in gorealis v2.29.0.
const VERSION = "2.28.0"
