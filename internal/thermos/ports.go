package thermos

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
)

const (
	// HealthPort is the name of the port that switches on the HTTP health check.
	HealthPort = "health"
	// MaxAliases limits a chain of port aliases, which also catches a cycle.
	MaxAliases = 32
)

var (
	// anyPlaceholder is what Thermos takes for a placeholder, whether or not it can fill it in.
	anyPlaceholder   = regexp.MustCompile(`\{\{[^{}]+\}\}`)
	plainPlaceholder = regexp.MustCompile(`\{\{(thermos\.task_id|mesos\.instance|mesos\.hostname|role|environment)\}\}`)
	portPlaceholder  = regexp.MustCompile(`\{\{thermos\.ports\[([\w./-]+)\]\}\}`)
	// ownPlaceholder is what the official client leaves for the executor.
	ownPlaceholder = regexp.MustCompile(`^\{\{(mesos\.instance|mesos\.hostname|thermos\.task_id|thermos\.ports\[[\w./-]+\])\}\}$`)
	// oddPort names a port by a number, or by a name that differs from one instance to the next.
	oddPort = regexp.MustCompile(`\{\{thermos\.ports\[(\d+|[\w./-]*(\{\{mesos\.(instance|hostname)\}\}[\w./-]*)+)\]\}\}`)
)

// Placeholders returns all those in s.
func Placeholders(s string) []string { return anyPlaceholder.FindAllString(s, -1) }

// FillsIn reports whether a placeholder is one that only the executor can fill in.
func FillsIn(placeholder string) bool { return ownPlaceholder.MatchString(placeholder) }

// WithoutOddPorts takes out of a command the ports that Thermos can fill in, but a Job cannot name.
func WithoutOddPorts(command string) string { return oddPort.ReplaceAllString(command, "0") }

// UnknownPlaceholders returns those in s that Thermos cannot fill in. Only a command may name ports.
func UnknownPlaceholders(s string, isCommand bool) []string {
	if isCommand {
		s = portPlaceholder.ReplaceAllString(s, "0")
	}
	return anyPlaceholder.FindAllString(plainPlaceholder.ReplaceAllString(s, "0"), -1)
}

// PortsUsedBy returns the names in a command's port placeholders.
func PortsUsedBy(command string) (names []string) {
	for _, match := range portPlaceholder.FindAllStringSubmatch(command, -1) {
		names = append(names, match[1])
	}
	return names
}

// Ports returns the ports that the scheduler must allocate for the job, in any order and with repeats.
func (j Job) Ports() []string {
	var used []string
	for _, p := range j.Task.Processes {
		used = append(used, PortsUsedBy(p.Cmdline)...)
	}
	if h := j.HealthCheck; h != nil && h.Checker.Shell != nil {
		used = append(used, PortsUsedBy(h.Checker.Shell.Command)...)
	}
	if a := j.Announce; a != nil {
		used = slices.AppendSeq(append(used, a.PrimaryPort), maps.Keys(a.Portmap))
	}
	return j.Announce.allocated(used)
}

// OfficialPorts returns the sorted ports that the official client asks for. Unlike Ports, it counts neither the primary
// port nor those of a health check's command, and takes a number in a command for a name.
func (j Job) OfficialPorts() []string {
	ports := j.Announce.allocated(j.Announce.Targets())
	for _, p := range j.Task.Processes {
		unaliased := slices.DeleteFunc(PortsUsedBy(p.Cmdline), j.Announce.IsAlias)
		ports = append(ports, unaliased...)
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// Targets returns the values of the portmap.
func (a *Announce) Targets() []string {
	if a == nil {
		return nil
	}
	return slices.Collect(maps.Values(a.Portmap))
}

// allocated returns the names with each alias replaced by its target, less those that have a fixed number.
func (a *Announce) allocated(names []string) (ports []string) {
	for _, name := range names {
		if target, ok := a.Resolve(name); ok && !IsPortNumber(target) {
			ports = append(ports, target)
		}
	}
	return ports
}

// IsAlias reports whether the portmap has the name. A nil Announce has no aliases.
func (a *Announce) IsAlias(name string) (ok bool) {
	if a != nil {
		_, ok = a.Portmap[name]
	}
	return ok
}

// Resolve follows aliases to a port's name or number. It returns false if the chain is too long.
func (a *Announce) Resolve(name string) (string, bool) {
	for range MaxAliases {
		if !a.IsAlias(name) {
			return name, true
		}
		name = a.Portmap[name]
	}
	return "", false
}

// IsPortNumber reports whether s is a number, which Thermos takes for a fixed port.
func IsPortNumber(s string) bool {
	_, err := strconv.Atoi(s)
	return err == nil
}
