package kiruna

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
)

const (
	healthPortName = "health"
	// maxPortAliases bounds a chain of aliases, and so ends one that goes round in a circle.
	maxPortAliases = 32
)

var (
	portNamePattern = regexp.MustCompile(`^[\w./-]+$`)
	portPlaceholder = regexp.MustCompile(`\{\{thermos\.ports\[([\w./-]+)\]\}\}`)
)

// allocatedPorts returns the sorted names of the ports that the scheduler must allocate: those that the job names,
// with each alias replaced by its target, less those that have a fixed number.
func (j Job) allocatedPorts() []string {
	var used []string
	for _, p := range j.Processes {
		used = append(used, portsUsedBy(p.Command)...)
	}
	if j.HealthCheck != nil {
		used = append(used, portsUsedBy(j.HealthCheck.Command)...)
	}
	aliases := j.Announce.aliases()
	if j.Announce != nil {
		used = append(used, j.Announce.primary())
		used = slices.AppendSeq(used, maps.Keys(aliases))
	}
	ports := slices.Clone(j.Ports)
	for _, name := range used {
		if target, ok := followPortAliases(aliases, name); ok && !isPortNumber(target) {
			ports = append(ports, target)
		}
	}
	return sortedSetFunc(ports, cmp.Compare)
}

// hasPort reports whether a task will have a port of this name.
func (j Job) hasPort(name string) bool {
	return j.Announce.isAlias(name) || slices.Contains(j.allocatedPorts(), name)
}

func portsUsedBy(command string) []string {
	var names []string
	for _, match := range portPlaceholder.FindAllStringSubmatch(command, -1) {
		names = append(names, match[1])
	}
	return names
}

// followPortAliases returns the name or number that name leads to, if it leads anywhere.
func followPortAliases(aliases map[string]string, name string) (string, bool) {
	for range maxPortAliases {
		next, ok := aliases[name]
		if !ok {
			return name, true
		}
		name = next
	}
	return "", false
}

func isPortNumber(s string) bool {
	_, err := strconv.Atoi(s)
	return err == nil
}

func (a *Announce) primary() string {
	return cmp.Or(a.PrimaryPort, "http")
}

// aliases returns the portmap, or its default.
func (a *Announce) aliases() map[string]string {
	const defaultAlias = "aurora"
	switch {
	case a == nil:
		return nil
	case len(a.Portmap) > 0:
		return a.Portmap
	case a.primary() == defaultAlias:
		return map[string]string{}
	default:
		return map[string]string{defaultAlias: a.primary()}
	}
}

func (a *Announce) isAlias(name string) bool {
	_, ok := a.aliases()[name]
	return ok
}

func (c *jobChecker) announce(a Announce) {
	c.portName("announce.primary_port", a.primary())
	c.template("announce.zk_path", a.ZKPath)
	const field = "announce.portmap"
	for _, alias := range slices.Sorted(maps.Keys(a.Portmap)) {
		c.portName(field, alias)
		target := a.Portmap[alias]
		if number, err := strconv.Atoi(target); err == nil {
			c.require(number >= 1 && number <= 65535, field, "port %d must be between 1 and 65535", number)
		} else {
			c.portName(field, target)
		}
		_, ok := followPortAliases(a.Portmap, alias)
		c.require(ok, field, "%.64q leads round in a circle, or through %d aliases or more", alias, maxPortAliases)
	}
}

func (c *jobChecker) portName(field, name string) {
	c.require(portNamePattern.MatchString(name), field, "port name %.64q must be letters, digits, '_', '-', '.' and '/'", name)
	c.require(!isPortNumber(name), field, "%.64q must be a port's name: the scheduler chooses the number", name)
}
