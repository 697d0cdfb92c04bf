package task

// NameInstances returns "instance 3" or "instances 0-2,5".
func NameInstances(ids []int32) string {
	if len(ids) == 1 {
		return "instance " + FormatInstances(ids)
	}
	return "instances " + FormatInstances(ids)
}
