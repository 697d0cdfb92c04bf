package cli

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/internal/cli/app"
)

func versionCommand(a *app.App) *cobra.Command {
	return a.Command("version", "Print the version of this command", 0, 0, func(context.Context, []string) error {
		printVersion(a)
		return nil
	})
}

func printVersion(a *app.App) {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	a.Out.Emit(struct {
		Version string `json:"version"`
		Go      string `json:"go"`
	}{version, runtime.Version()})
	a.Out.Printf("kiruna %s, built with %s", version, runtime.Version())
}
