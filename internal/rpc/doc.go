// Package rpc makes one attempt at a call to a scheduler, and says whether a request that failed can have arrived. It
// checks queries and replies, so that no other code meets a nil where the scheduler always sends a value. It also parses
// the plain HTTP pages, which tell what the Thrift API does not.
package rpc
