package rpc

import "strings"

// Class says whether an RPC may be sent again after an attempt that may have arrived. Any RPC may be after one that
// did not.
type Class int

// The classes.
const (
	Once       Class = iota // a second copy could take effect too
	Repeatable              // a write whose second copy adds nothing, though it can undo a later write
	Read
)

// ClassOf is the table of retry classes. An RPC that is missing from it is never resent.
func ClassOf(method string) Class {
	switch method {
	case "getRoleSummary", "getJobSummary", "getTasksStatus", "getTasksWithoutConfigs", "getPendingReason",
		"getConfigSummary", "getJobs", "getQuota", "populateJobConfig", "getJobUpdateSummaries", "getJobUpdateDetails",
		"getJobUpdateDiff", "getTierConfigs", "maintenanceStatus", "listBackups", "queryRecovery":
		return Read

	case "scheduleCronJob", "replaceCronTemplate", "descheduleCronJob", "pauseJobUpdate", "abortJobUpdate",
		"pulseJobUpdate", "drainHosts", "endMaintenance", "setQuota", "forceTaskState", "snapshot",
		"performBackup", "triggerExplicitTaskReconciliation", "triggerImplicitTaskReconciliation", "deleteRecoveryTasks",
		"unloadRecovery":
		return Repeatable

	case "createJob", "addInstances", "restartShards", "killTasks", "startCronJob", "startJobUpdate", "resumeJobUpdate",
		"rollbackJobUpdate", "startMaintenance", "slaDrainHosts", "stageRecovery", "commitRecovery", "pruneTasks":
		return Once
	}
	if strings.HasPrefix(method, "/") { // a page
		return Read
	}
	return Once
}
