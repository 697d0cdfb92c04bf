package admin

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

func quotaRow(name string, a kiruna.QuotaAmount) []string {
	return []string{name, app.FormatCores(a.CPU), fmt.Sprint(a.RAM), fmt.Sprint(a.Disk)}
}

type quotaJSON struct {
	Role                   string             `json:"role"`
	Quota                  kiruna.QuotaAmount `json:"quota"`
	Production             kiruna.QuotaAmount `json:"production"`
	ProductionDedicated    kiruna.QuotaAmount `json:"production_dedicated"`
	NonProduction          kiruna.QuotaAmount `json:"non_production"`
	NonProductionDedicated kiruna.QuotaAmount `json:"non_production_dedicated"`
}

// QuotaCommand returns the quota commands.
func QuotaCommand(shared *app.App) *cobra.Command {
	a := commands{shared}
	return app.Group("quota", "Show and set a role's quota",
		a.roleCommand("get", "Show a role's quota, and what its tasks use", a.getQuota), a.setQuotaCommand())
}

// roleCommand returns a command whose one argument is "[cluster/]role".
func (a commands) roleCommand(name, short string, run func(ctx context.Context, role string) error) *cobra.Command {
	cmd := a.Command(name+" ROLE", short, 1, 1, func(ctx context.Context, args []string) error {
		role, err := a.TakeCluster(args[0], 1)
		if err != nil {
			return err
		}
		if !task.IsIdentifier(role) {
			return app.Usagef("%.800q is not a role", role)
		}
		if err := a.Connect(ctx); err != nil {
			return err
		}
		return run(ctx, role)
	})
	cmd.ValidArgsFunction = a.CompleteRoles
	return cmd
}

func (a commands) getQuota(ctx context.Context, role string) error {
	result, err := a.Client.GetQuota(ctx, role)
	if err != nil {
		return err
	}
	q := quotaJSON{
		role, rollout.AmountOf(result.Quota),
		rollout.AmountOf(result.ProdSharedConsumption), rollout.AmountOf(result.ProdDedicatedConsumption),
		rollout.AmountOf(result.NonProdSharedConsumption), rollout.AmountOf(result.NonProdDedicatedConsumption),
	}
	a.Out.Emit(q)
	a.Out.Table([]string{role, "CPU", "RAM MB", "DISK MB"}, [][]string{
		quotaRow("quota", q.Quota),
		quotaRow("production", q.Production), quotaRow("production-dedicated", q.ProductionDedicated),
		quotaRow("non-production", q.NonProduction), quotaRow("non-production-dedicated", q.NonProductionDedicated),
	})
	return nil
}

func (a commands) setQuotaCommand() *cobra.Command {
	var quota kiruna.QuotaAmount
	cmd := a.roleCommand("set", "Set a role's quota for production tasks", func(ctx context.Context, role string) error {
		resources := []*aurora.Resource{{NumCpus: &quota.CPU}, {RamMb: &quota.RAM}, {DiskMb: &quota.Disk}}
		if err := a.Client.SetQuota(ctx, role, &aurora.ResourceAggregate{Resources: resources}); err != nil {
			return err
		}
		a.Out.Emit(struct {
			Role  string             `json:"role"`
			Quota kiruna.QuotaAmount `json:"quota"`
		}{role, quota})
		a.Out.Printf("Quota of %s: %s cores, %d MB of RAM, %d MB of disk.", role, app.FormatCores(quota.CPU), quota.RAM, quota.Disk)
		return nil
	})
	cmd.Example = "  kiruna quota set shop --cpu 40 --ram 128GiB --disk 1TiB"
	cmd.Flags().Float64Var(&quota.CPU, "cpu", 0, "`cores`")
	cmd.Flags().Var((*app.Megabytes)(&quota.RAM), "ram", "RAM, in MB or with a unit")
	cmd.Flags().Var((*app.Megabytes)(&quota.Disk), "disk", "disk, in MB or with a unit")
	const why = "a quota is set whole, so --cpu, --ram and --disk are all needed"
	app.SetRules(cmd, app.Explained(app.OneOf("cpu"), why), app.Explained(app.OneOf("ram"), why), app.Explained(app.OneOf("disk"), why))
	return cmd
}
