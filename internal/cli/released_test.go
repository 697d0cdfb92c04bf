package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

func TestReleasedCommandsFlagsAndDefaultsStay(t *testing.T) {
	released, err := os.ReadFile("testdata/released-flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	present := map[string]bool{}
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		present[cmd.CommandPath()] = true
		for _, alias := range cmd.Aliases {
			present[cmd.Parent().CommandPath()+" "+alias] = true
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			present[fmt.Sprintf("%s --%s=%s", cmd.CommandPath(), f.Name, f.DefValue)] = true
			present[cmd.CommandPath()+" -"+f.Shorthand] = true
		})
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	a := &app.App{Settings: connect.NewSettings(), Out: console.New(os.Stdin, os.Stdout, os.Stderr, func(error) {})}
	walk(rootCommand(a))
	for line := range strings.Lines(string(released)) {
		if line = strings.TrimSpace(line); !present[line] {
			t.Errorf("gone or changed: %s", line)
		}
	}
}
