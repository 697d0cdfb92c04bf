package job

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
)

type fitJSON struct {
	Job string `json:"job"`
	kiruna.Fit
}

func (a commands) fitCommand() *cobra.Command {
	overhead := kiruna.Resources{CPU: 0.25, RAM: 128}
	cmd := files.Command(a.App, "fit", "Say how many more instances the cluster has room for", []string{files.TypeService, files.TypeOneOff, files.TypeCron},
		func(ctx context.Context, jobs []kiruna.Job) error { return a.fit(ctx, jobs, overhead) })
	cmd.Flags().Float64Var(&overhead.CPU, "overhead-cpu", overhead.CPU, "`cores` that the executor adds to each task")
	cmd.Flags().Var((*app.Megabytes)(&overhead.RAM), "overhead-ram", "RAM that the executor adds to each task")
	return cmd
}

func (a commands) fit(ctx context.Context, jobs []kiruna.Job, overhead kiruna.Resources) error {
	var fits []fitJSON
	for _, job := range jobs {
		fit, err := a.Client.Fit(ctx, job, &overhead)
		if err != nil {
			return err
		}
		fit.Hosts = app.OrEmpty(fit.Hosts)
		fits = append(fits, fitJSON{app.KeyOf(job), fit})

		a.Out.Printf("%s: room for %s", app.KeyOf(job), app.Plural(fit.Count, "more instance"))
		var rows [][]string
		for _, host := range fit.Hosts {
			rows = append(rows, []string{host.Host, fmt.Sprint(host.Count), host.Reason})
		}
		a.Out.Table([]string{"HOST", "FITS", "THEN"}, rows)
		if fit.NoOffer > 0 {
			a.Out.Printf("Not counted: %s with no offer (full, gone, or given a task in the last few seconds).", app.Plural(fit.NoOffer, "host"))
		}
		if fit.Uncounted > 0 {
			a.Out.Notef("warning: that may be too many: %s of %s on unknown hosts could not be counted against its limits",
				app.Plural(fit.Uncounted, "task"), app.KeyOf(job))
		}
	}
	a.Out.Emit(fits)
	return nil
}
