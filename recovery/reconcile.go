package recovery

import (
	"context"
	"errors"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// Reconcile waits for a leader that has started since a commit, and has it ask Mesos for all tasks. Left alone, it
// would ask after half an hour, and until then tasks that the backup lacks would run beside the restored ones.
func Reconcile(ctx context.Context, client *kiruna.Client) error {
	for {
		// The scheduler that committed keeps the backup staged until it stops, so one without it is the new leader.
		_, err := client.QueryRecovery(ctx, aurora.TaskQuery{TaskIds: []string{"-"}})
		if errors.Is(err, kiruna.ErrNotFound) {
			return client.TriggerImplicitTaskReconciliation(ctx)
		}
		if err != nil && !jobstate.IsOutage(err) {
			return err
		}
		if !poll.Sleep(ctx, client.PollInterval()) {
			return fmt.Errorf("no leader is back: %w", context.Cause(ctx))
		}
	}
}
