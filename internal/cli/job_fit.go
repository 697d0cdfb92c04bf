package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
)

type fitJSON struct {
	Job string `json:"job"`
	kiruna.Fit
}

func (a *app) fitCommand() *cobra.Command {
	overhead := kiruna.Resources{CPU: 0.25, RAM: 128}
	cmd := a.fileCommand("fit", "Say how many more instances the cluster has room for", []string{typeService, typeOneOff, typeCron},
		func(ctx context.Context, jobs []kiruna.Job) error { return a.fit(ctx, jobs, overhead) })
	cmd.Flags().Float64Var(&overhead.CPU, "overhead-cpu", overhead.CPU, "`cores` that the executor adds to each task")
	cmd.Flags().Var((*megabytes)(&overhead.RAM), "overhead-ram", "RAM that the executor adds to each task")
	return cmd
}

func (a *app) fit(ctx context.Context, jobs []kiruna.Job, overhead kiruna.Resources) error {
	var fits []fitJSON
	for _, job := range jobs {
		fit, err := a.client.Fit(ctx, job, &overhead)
		if err != nil {
			return err
		}
		fit.Hosts = orEmpty(fit.Hosts)
		fits = append(fits, fitJSON{keyOf(job), fit})

		a.out.Printf("%s: room for %s", keyOf(job), plural(fit.Count, "more instance"))
		var rows [][]string
		for _, host := range fit.Hosts {
			rows = append(rows, []string{host.Host, fmt.Sprint(host.Count), host.Reason})
		}
		a.out.Table([]string{"HOST", "FITS", "THEN"}, rows)
		if fit.NoOffer > 0 {
			a.out.Printf("Not counted: %s with no offer (full, gone, or given a task in the last few seconds).", plural(fit.NoOffer, "host"))
		}
		if fit.Uncounted > 0 {
			a.out.Notef("warning: that may be too many: %s of %s on unknown hosts could not be counted against its limits",
				plural(fit.Uncounted, "task"), keyOf(job))
		}
	}
	a.out.Emit(fits)
	return nil
}
