// Package gengo holds the Aurora IDL and the commands that generate package aurora from it.
// Generating needs version 0.17 of the Thrift compiler.
package gengo

//go:generate thrift --gen go:skip_remote -out . aurora.thrift
//go:generate gofmt -w apache
