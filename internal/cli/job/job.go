// Package job has the job and cron commands.
package job

import (
	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/internal/cli/app"
)

type commands struct{ *app.App }

// Command returns the job commands.
func Command(shared *app.App) *cobra.Command {
	a := commands{shared}
	return app.Group("job", "Deploy, inspect, scale, restart and kill jobs",
		a.validateCommand(), a.renderCommand(), a.exportCommand(),
		a.planCommand(), a.fitCommand(), a.deployCommand(), a.historyCommand(), a.revertCommand(),
		a.createCommand(),
		a.jobListCommand(), a.jobStatusCommand(), a.logsCommand(), a.scaleCommand(), a.restartCommand(), a.killCommand(), a.jobWaitCommand())
}
