// Package connect turns the command's flags and AURORA_* variables into options for a client.
package connect

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna"
)

// DefaultZooKeeperPath is where most schedulers announce their leader.
const DefaultZooKeeperPath = "/aurora/scheduler"

// Settings say where the scheduler is, and how to log in.
type Settings struct {
	// Flags holds a flag for each setting. Each has a variable too: AURORA_CA_CERT for --ca-cert.
	Flags *pflag.FlagSet

	urls, zooKeeper, allowedHosts        []string
	zooKeeperPath, cluster, clustersFile string
	pollInterval                         time.Duration

	user, passwordFile                  string
	kerberos                            bool
	keytab, principal, servicePrincipal string

	caCert, clientCert, clientKey string
	skipVerify                    bool

	filePassword *string // empty until read; copies share it, since a pipe can be read only once
}

// NewSettings returns the default settings, with flags that change them.
func NewSettings() *Settings {
	f := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	f.SortFlags = false
	s := &Settings{Flags: f, filePassword: new(string)}
	f.StringArrayVar(&s.urls, "url", nil, "schedulers' `addresses`, separated by commas")
	f.StringArrayVar(&s.zooKeeper, "zk", nil, "ZooKeeper `servers`, separated by commas")
	f.StringVar(&s.zooKeeperPath, "zk-path", DefaultZooKeeperPath, "the leader's `node`")
	f.StringVar(&s.cluster, "cluster", "", "a cluster's `name` in clusters.json")
	f.StringVar(&s.clustersFile, "clusters-file", "", "read this `file` as clusters.json")
	f.StringArrayVar(&s.allowedHosts, "allowed-hosts", nil, "follow leaders only to these host `patterns`")
	f.DurationVar(&s.pollInterval, "poll-interval", time.Second, "time between polls while waiting")

	f.StringVar(&s.user, "user", "", "log in under this `name`, with $AURORA_PASSWORD")
	f.StringVar(&s.passwordFile, "password-file", "", "read the password from this `file`")
	f.BoolVar(&s.kerberos, "kerberos", false, "log in with the tickets from kinit")
	f.StringVar(&s.keytab, "keytab", "", "log in with this Kerberos keytab `file`")
	f.StringVar(&s.principal, "principal", "", "the keytab's `principal`, if not its first")
	f.StringVar(&s.servicePrincipal, "service-principal", "", "the schedulers' `principal`, if not HTTP/host")

	f.StringVar(&s.caCert, "ca-cert", "", "trust the PEM file, or folder, at this `path`")
	f.StringVar(&s.clientCert, "client-cert", "", "client certificate, a PEM `file`")
	f.StringVar(&s.clientKey, "client-key", "", "its key, a PEM `file`")
	f.BoolVar(&s.skipVerify, "tls-skip-verify", false, "accept any certificate, even an impostor's")
	return s
}

// overriddenBy lists the flags that override a setting's variable, besides its own: a choice made on the command line is never
// mixed with another from the environment.
var overriddenBy = map[string][]string{
	"url":       {"zk", "cluster"},
	"zk":        {"url", "cluster"},
	"cluster":   {"url", "zk"},
	"user":      {"kerberos", "keytab"},
	"kerberos":  {"user", "password-file"},
	"keytab":    {"user", "password-file", "kerberos"},
	"principal": {"user", "password-file", "kerberos"},
}

// readEnvironment fills in, from their variables, the settings that no flag decides.
func (s *Settings) readEnvironment() (err error) {
	s.Flags.VisitAll(func(f *pflag.Flag) {
		variable := variableOf(f)
		value := os.Getenv(variable)
		if value == "" || f.Changed || slices.ContainsFunc(overriddenBy[f.Name], s.Flags.Changed) {
			return
		}
		if f.Value.Set(value) != nil {
			err = fmt.Errorf("%s is not a valid %s: %q", variable, f.Value.Type(), value)
		}
	})
	return err
}

func variableOf(f *pflag.Flag) string {
	return "AURORA_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
}

// ValueOf returns a flag's value as it could be given again.
func ValueOf(f *pflag.Flag) string {
	if list, ok := f.Value.(pflag.SliceValue); ok {
		return strings.Join(list.GetSlice(), ",")
	}
	return f.Value.String()
}

// Environ returns the variables to add to a hook's environment, so that it describes the connection in use: those of
// the flags given, and an empty value for each that a flag overrides.
func (s *Settings) Environ() (env []string) {
	s.Flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			env = append(env, variableOf(f)+"="+ValueOf(f))
		} else if slices.ContainsFunc(overriddenBy[f.Name], s.Flags.Changed) {
			env = append(env, variableOf(f)+"=")
		}
	})
	if s.Flags.Changed("password-file") {
		env = append(env, "AURORA_PASSWORD=")
	}
	return env
}

// Options reads the environment and the files that the settings name, and returns a client's options. Call release
// when that client is closed.
func (s *Settings) Options() (opts []kiruna.Option, release func(), err error) {
	if err := s.readEnvironment(); err != nil {
		return nil, nil, err
	}
	opts, cluster, err := s.location()
	if err != nil {
		return nil, nil, err
	}
	opts = append(opts, kiruna.WithPollInterval(s.pollInterval))
	if len(s.allowedHosts) > 0 {
		opts = append(opts, kiruna.WithAllowedHosts(splitCommas(s.allowedHosts)...))
	}
	tlsConfig, err := s.tlsConfig()
	if err != nil {
		return nil, nil, err
	}
	if tlsConfig != nil {
		opts = append(opts, kiruna.WithTLS(tlsConfig))
	}
	login, release, err := s.login(cluster)
	return append(opts, login...), release, err
}

// location returns the options that find the scheduler, and its entry in clusters.json if it has one.
func (s *Settings) location() (opts []kiruna.Option, cluster kiruna.Cluster, err error) {
	switch direct := len(s.urls)+len(s.zooKeeper) > 0; {
	case s.cluster != "" && direct && s.Flags.Changed("cluster"):
		return nil, cluster, errors.New("--cluster cannot be used with --url or --zk")
	case s.cluster != "" && direct:
		return nil, cluster, errors.New("AURORA_CLUSTER is set, and so is AURORA_URL or AURORA_ZK: unset one, or choose with a flag")
	case s.Flags.Changed("zk-path") && len(s.zooKeeper) == 0:
		return nil, cluster, errors.New("--zk-path needs --zk")
	case s.cluster != "":
		cluster, err = s.findCluster()
		return []kiruna.Option{kiruna.WithCluster(cluster)}, cluster, err
	case !direct:
		return nil, cluster, errors.New("no scheduler given: use --url, --zk or --cluster, or set AURORA_URL, AURORA_ZK or AURORA_CLUSTER")
	case strings.Contains(strings.Join(s.urls, ""), "@"): // checked before a comma can split a password
		return nil, cluster, errors.New("a scheduler's address may not hold credentials: use --user and AURORA_PASSWORD")
	}
	opts = append(opts, kiruna.WithURL(splitCommas(s.urls)...))
	if len(s.zooKeeper) > 0 {
		opts = append(opts, kiruna.WithZooKeeper(s.zooKeeperPath, s.zooKeeper...))
	}
	return opts, cluster, nil
}

func splitCommas(lists []string) []string {
	return strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || r == ' ' })
}
