package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// megabytes is the value of a flag that takes a size as a job file does.
type megabytes int64

func (m *megabytes) String() string { return fmt.Sprint(int64(*m)) }
func (m *megabytes) Type() string   { return "size" }

func (m *megabytes) Set(written string) error {
	n, err := text.ParseSize(written, "MB")
	if n < 0 {
		return errors.New("must be 0 or more")
	}
	*m = megabytes(n)
	return err
}

// resourcesJSON is in cores and MB.
type resourcesJSON struct {
	CPU  float64 `json:"cpu"`
	RAM  int64   `json:"ram"`
	Disk int64   `json:"disk"`
}

func describeResources(aggregate *aurora.ResourceAggregate) resourcesJSON {
	if aggregate == nil {
		return resourcesJSON{}
	}
	sum := taskconfig.Sum(aggregate.Resources)
	return resourcesJSON{sum.CPU, sum.RAM, sum.Disk}
}

func (r resourcesJSON) row(name string) []string {
	return []string{name, formatCores(r.CPU), fmt.Sprint(r.RAM), fmt.Sprint(r.Disk)}
}

type quotaJSON struct {
	Role                   string        `json:"role"`
	Quota                  resourcesJSON `json:"quota"`
	Production             resourcesJSON `json:"production"`
	ProductionDedicated    resourcesJSON `json:"production_dedicated"`
	NonProduction          resourcesJSON `json:"non_production"`
	NonProductionDedicated resourcesJSON `json:"non_production_dedicated"`
}

func (a *app) quotaCommand() *cobra.Command {
	return group("quota", "Show and set a role's quota",
		a.roleCommand("get", "Show a role's quota, and what its tasks use", a.getQuota), a.setQuotaCommand())
}

// roleCommand returns a command whose one argument is "[cluster/]role".
func (a *app) roleCommand(name, short string, run func(ctx context.Context, role string) error) *cobra.Command {
	cmd := a.command(name+" ROLE", short, 1, 1, func(ctx context.Context, args []string) error {
		role, err := a.takeCluster(args[0], 1)
		if err != nil {
			return err
		}
		if !identifier.MatchString(role) {
			return usagef("%.800q is not a role", role)
		}
		if err := a.connect(ctx); err != nil {
			return err
		}
		return run(ctx, role)
	})
	cmd.ValidArgsFunction = a.completeRoles
	return cmd
}

func (a *app) getQuota(ctx context.Context, role string) error {
	result, err := a.client.GetQuota(ctx, role)
	if err != nil {
		return err
	}
	q := quotaJSON{
		role, describeResources(result.Quota),
		describeResources(result.ProdSharedConsumption), describeResources(result.ProdDedicatedConsumption),
		describeResources(result.NonProdSharedConsumption), describeResources(result.NonProdDedicatedConsumption),
	}
	a.out.Emit(q)
	a.out.Table([]string{role, "CPU", "RAM MB", "DISK MB"}, [][]string{
		q.Quota.row("quota"),
		q.Production.row("production"), q.ProductionDedicated.row("production-dedicated"),
		q.NonProduction.row("non-production"), q.NonProductionDedicated.row("non-production-dedicated"),
	})
	return nil
}

func (a *app) setQuotaCommand() *cobra.Command {
	var quota resourcesJSON
	cmd := a.roleCommand("set", "Set a role's quota for production tasks", func(ctx context.Context, role string) error {
		resources := []*aurora.Resource{{NumCpus: &quota.CPU}, {RamMb: &quota.RAM}, {DiskMb: &quota.Disk}}
		if err := a.client.SetQuota(ctx, role, &aurora.ResourceAggregate{Resources: resources}); err != nil {
			return err
		}
		a.out.Emit(struct {
			Role  string        `json:"role"`
			Quota resourcesJSON `json:"quota"`
		}{role, quota})
		a.out.Printf("Quota of %s: %s cores, %d MB of RAM, %d MB of disk.", role, formatCores(quota.CPU), quota.RAM, quota.Disk)
		return nil
	})
	cmd.Example = "  kiruna quota set shop --cpu 40 --ram 128GiB --disk 1TiB"
	cmd.Flags().Float64Var(&quota.CPU, "cpu", 0, "`cores`")
	cmd.Flags().Var((*megabytes)(&quota.RAM), "ram", "RAM, in MB or with a unit")
	cmd.Flags().Var((*megabytes)(&quota.Disk), "disk", "disk, in MB or with a unit")
	const why = "a quota is set whole, so --cpu, --ram and --disk are all needed"
	setRules(cmd, explained(oneOf("cpu"), why), explained(oneOf("ram"), why), explained(oneOf("disk"), why))
	return cmd
}
