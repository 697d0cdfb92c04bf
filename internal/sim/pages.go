package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

type object = map[string]any

// Page returns one of the scheduler's plain HTTP pages. The content type is empty if there is no
// such page.
func (s *Scheduler) Page(path string) (contentType string, body []byte, err error) {
	s.lock()
	defer s.unlock()
	var page any
	switch path {
	case "/maintenance":
		page = s.maintenancePage()
	case "/offers":
		page = s.offersPage()
	case "/quotas":
		page = s.quotasPage()
	case "/cron":
		page = s.cronPage()
	case "/agents", "/slaves":
		return "text/html", []byte(s.agentsPage()), nil
	default:
		return "", nil, nil
	}
	body, err = json.Marshal(page)
	return "application/json", body, err
}

func (s *Scheduler) maintenancePage() object {
	names, busy := map[string][]string{"DRAINED": {}, "SCHEDULED": {}}, map[string][]string{}
	for _, h := range s.hosts {
		names[h.mode.String()] = append(names[h.mode.String()], h.name)
		if h.mode == aurora.MaintenanceMode_DRAINING {
			for _, t := range ranked(maps.Keys(h.active)) {
				busy[h.name] = append(busy[h.name], t.id())
			}
		}
	}
	return object{"DRAINED": names["DRAINED"], "SCHEDULED": names["SCHEDULED"], "DRAINING": busy}
}

func (s *Scheduler) quotasPage() object {
	page := object{}
	for role, q := range s.quotas {
		page[role] = object{"cpu_cores": json.Number(doubleText(q[cpu])), "ram_mb": int64(q[ram]), "disk_mb": int64(q[disk])}
	}
	return page
}

func (s *Scheduler) cronPage() object {
	scheduled := map[string]string{}
	for key, j := range s.jobs {
		if j.cron != nil {
			scheduled[jobPath(key)] = *j.cron.template.CronSchedule
		}
	}
	return object{"scheduled": scheduled}
}

// agentsPage leaves its cells unclosed and escapes nothing, as the real one does.
func (s *Scheduler) agentsPage() string {
	var page strings.Builder
	page.WriteString("<html>\n<title>Agents</title>\n<table>\n")
	page.WriteString("<thead><th>Host<th>Agent ID<th>Maintenance mode<th>Attributes</thead>\n<tbody>\n")
	for _, h := range s.hosts {
		var attributes []string
		for _, name := range slices.Sorted(maps.Keys(h.attributes)) {
			attributes = append(attributes, name+"=["+strings.Join(h.attributes[name], ",")+"]")
		}
		fmt.Fprintf(&page, "<tr>\n<td><a href=\"http://%[1]s:1338\">%[1]s</a>\n<td>%s\n<td>%v\n<td>%s\n</tr>\n",
			h.name, h.agentID(), h.mode, strings.Join(attributes, ", "))
	}
	return page.String() + "</tbody>\n</table>\n</html>\n"
}
