package kiruna

import (
	"context"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// GetRoleSummary returns how many jobs and cron jobs each role has.
func (c *Client) GetRoleSummary(ctx context.Context) ([]*aurora.RoleSummary, error) {
	resp, err := c.rpc().GetRoleSummary(ctx)
	if err != nil {
		return nil, err
	}
	return resp.Result_.RoleSummaryResult_.Summaries, nil
}

// GetJobSummary returns the jobs of a role, or of all roles if it is empty, with counts of their tasks. Ended tasks
// count too, even in a job's InstanceCount. The scheduler scans every task for it.
func (c *Client) GetJobSummary(ctx context.Context, role string) ([]*aurora.JobSummary, error) {
	result, err := c.callForRole(ctx, "getJobSummary", role, &aurora.ReadOnlySchedulerGetJobSummaryArgs{Role: role})
	if err != nil {
		return nil, err
	}
	return rpc.Checked(result.JobSummaryResult_.Summaries, rpc.CheckJobSummary)
}

// GetJobs returns the active jobs and cron jobs of a role, or of all roles if it is empty. The scheduler scans every
// task for it.
func (c *Client) GetJobs(ctx context.Context, role string) ([]*aurora.JobConfiguration, error) {
	result, err := c.callForRole(ctx, "getJobs", role, &aurora.ReadOnlySchedulerGetJobsArgs{OwnerRole: role})
	if err != nil {
		return nil, err
	}
	return rpc.Checked(result.GetJobsResult_.Configs, rpc.CheckJobConfiguration)
}

// callForRole leaves an empty role off the wire, which the generated client cannot. Sent as "", it would mean every
// role's tasks but no cron jobs.
func (c *Client) callForRole(ctx context.Context, method, role string, args thrift.TStruct) (*aurora.Result_, error) {
	if role == "" {
		args = new(rpc.NoArguments)
	}
	var result rpc.AnyResult
	if err := c.call(ctx, method, args, &result); err != nil {
		return nil, err
	}
	return result.Success.Result_, nil
}

// GetConfigSummary returns each configuration that a job's active tasks have, with the instances that have it. An
// unknown job has no groups.
func (c *Client) GetConfigSummary(ctx context.Context, job aurora.JobKey) (*aurora.ConfigSummary, error) {
	resp, err := c.rpc().GetConfigSummary(ctx, &job)
	if err != nil {
		return nil, err
	}
	summary := resp.Result_.ConfigSummaryResult_.Summary
	if _, err := rpc.Checked(summary.Groups, rpc.CheckConfigGroup); err != nil {
		return nil, err
	}
	return summary, nil
}

// PopulateJobConfig validates a job, and returns its task configuration as the scheduler would store it.
func (c *Client) PopulateJobConfig(ctx context.Context, config *aurora.JobConfiguration) (*aurora.TaskConfig, error) {
	resp, err := c.rpc().PopulateJobConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return resp.Result_.PopulateJobResult_.TaskConfig, nil
}

// GetQuota returns a role's quota and what it uses.
func (c *Client) GetQuota(ctx context.Context, role string) (*aurora.GetQuotaResult_, error) {
	resp, err := c.rpc().GetQuota(ctx, role)
	if err != nil {
		return nil, err
	}
	return resp.Result_.GetQuotaResult_, nil
}

// GetTierConfigs returns the cluster's tiers, and which is the default.
func (c *Client) GetTierConfigs(ctx context.Context) (*aurora.GetTierConfigResult_, error) {
	resp, err := c.rpc().GetTierConfigs(ctx)
	if err != nil {
		return nil, err
	}
	return resp.Result_.GetTierConfigResult_, nil
}
