package leader

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/pkg/errors"
)

const (
	apiPath              = "/api"
	defaultPort          = "8081"
	defaultZooKeeperPort = "2181"
)

// ParseAddress completes a scheduler's address to the URL of its API. One without a scheme gets https if secure is
// set. Errors never repeat a part that may be a secret.
func ParseAddress(address string, secure bool) (*url.URL, error) {
	if strings.ContainsAny(address, "@?#") {
		return nil, errors.New("a scheduler's address may not hold credentials, a query or a fragment")
	}
	scheme, rest, found := strings.Cut(strings.TrimSpace(address), "://")
	if !found {
		scheme, rest = "http", scheme
		if secure {
			scheme = "https"
		}
	}
	u, err := url.Parse(scheme + "://" + bracket(rest))
	if err != nil {
		return nil, errors.Wrap(err, "invalid scheduler address")
	}
	port := u.Port()
	switch u.Scheme {
	case "http":
		port = cmp.Or(port, defaultPort)
	case "https":
		port = cmp.Or(port, "443")
	default:
		return nil, errors.Errorf("scheduler address %q: the scheme must be http or https", address)
	}
	if u.Host, err = hostPort(u.Hostname(), port); err != nil {
		return nil, errors.Wrapf(err, "scheduler address %q", address)
	}
	u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), apiPath) + apiPath
	return u, nil
}

// FromSchedulerURI reads the scheduler_uri of clusters.json as the official client does: "api" is relative to it.
func FromSchedulerURI(uri string) string {
	u, err := url.Parse(uri)
	if err != nil || u.Host == "" {
		return uri // to be completed, or refused, like any address
	}
	if u.Scheme == "http" && u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), "80")
	}
	return u.ResolveReference(&url.URL{Path: "api"}).String()
}

// Base returns the URL that an endpoint's API sits under.
func Base(endpoint *url.URL) *url.URL {
	base := *endpoint
	base.Path = strings.TrimSuffix(base.Path, apiPath)
	return &base
}

// Locate returns an ensemble's servers as host:port, and a node's path with their chroot in front. Servers without a
// port get port, or 2181 if that is 0.
func Locate(node string, specs []string, port int) (servers []string, fullPath string, err error) {
	portText := defaultZooKeeperPort
	if port != 0 {
		portText = strconv.Itoa(port)
	}
	servers, chroot, err := parseEnsemble(specs, portText)
	if err != nil {
		return nil, "", err
	}
	if strings.TrimSpace(node) == "" {
		return nil, "", errors.New("no ZooKeeper path given; it is often /aurora/scheduler")
	}
	return servers, path.Join("/", chroot, node), nil
}

// parseEnsemble splits ZooKeeper connection strings, such as "a,b:2182/chroot", into servers and their chroot.
func parseEnsemble(specs []string, port string) (servers []string, chroot string, err error) {
	for _, spec := range specs {
		hosts, root, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(spec), "zk://"), "/")
		if strings.Contains(spec, "@") {
			return nil, "", errors.New("a ZooKeeper address may not hold credentials, and needs none")
		}
		if chroot != "" && root != "" && root != chroot {
			return nil, "", errors.Errorf("ZooKeeper addresses name two chroots, %q and %q", chroot, root)
		}
		chroot = cmp.Or(root, chroot)
		for host := range strings.FieldsFuncSeq(hosts, func(r rune) bool { return r == ',' || r == ' ' }) {
			u, err := url.Parse("//" + bracket(host))
			if err != nil {
				return nil, "", errors.Wrap(err, "invalid ZooKeeper address")
			}
			server, err := hostPort(u.Hostname(), cmp.Or(u.Port(), port))
			if err != nil {
				return nil, "", errors.Wrapf(err, "ZooKeeper address %q", host)
			}
			servers = append(servers, server)
		}
	}
	if len(servers) == 0 {
		return nil, "", errors.New("no ZooKeeper server given")
	}
	return servers, chroot, nil
}

// bracket puts a bare IPv6 address in the brackets that a URL needs.
func bracket(hostAndPath string) string {
	host, _, _ := strings.Cut(hostAndPath, "/")
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
		return "[" + strings.Replace(host, "%", "%25", 1) + "]" + hostAndPath[len(host):]
	}
	return hostAndPath
}

func hostPort(host, port string) (string, error) {
	if host == "" || strings.Contains(host, ",") {
		return "", errors.New("it must name one host")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.Errorf("port %s is not between 1 and 65535", port)
	}
	return net.JoinHostPort(host, port), nil
}
