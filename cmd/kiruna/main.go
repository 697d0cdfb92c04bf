// Kiruna deploys jobs and drains hosts on an Aurora cluster.
//
// Run "kiruna help" for its commands, or "kiruna sandbox" for a fake scheduler to try them on.
package main

import (
	"os"

	"github.com/kiruna-sdk/kiruna/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
