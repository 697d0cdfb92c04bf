package kerberos

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// maxFileSize is the size of the largest cache, keytab or configuration that is read.
const maxFileSize = 16 << 20

// A source is a file that proves who the user is.
type source interface {
	file() string
	load(*config.Config) (*user, error)
}

// cacheFile is the path of a ticket cache.
type cacheFile string

func findCache(name string) (cacheFile, error) {
	name = cmp.Or(name, os.Getenv("KRB5CCNAME"), "/tmp/krb5cc_"+strconv.Itoa(os.Getuid()))
	kind, path, found := strings.Cut(name, ":")
	switch {
	case !found || filepath.IsAbs(name):
		return cacheFile(name), nil
	case kind == "FILE":
		return cacheFile(path), nil
	default:
		return "", errors.Errorf("ticket cache %s is not a file: set KRB5CCNAME to FILE:<path> and run kinit", name)
	}
}

func (c cacheFile) file() string { return string(c) }

func (c cacheFile) load(conf *config.Config) (*user, error) {
	var cache credentials.CCache
	if err := parseSecrets(c.file(), cache.Unmarshal); err != nil {
		return nil, errors.Wrap(err, "read the ticket cache (run kinit to make one)")
	}
	entry, ok := cache.GetEntry(ticketGranter(cache.GetClientRealm()))
	if !ok {
		return nil, errors.Errorf("%s holds no ticket-granting ticket: run kinit", c)
	}
	if time.Now().After(entry.EndTime) {
		return nil, errors.Errorf("the ticket in %s expired at %s: run kinit", c, entry.EndTime.Format(time.RFC3339))
	}
	tgt := &ticket{key: entry.Key}
	if err := tgt.ticket.Unmarshal(entry.Ticket); err != nil {
		return nil, errors.Wrapf(err, "read the ticket in %s", c)
	}
	cl, err := client.NewFromCCache(&cache, conf)
	if err != nil {
		return nil, errors.Wrapf(err, "read %s", c)
	}
	return &user{Client: cl, tgt: tgt}, nil
}

type keytabFile struct{ path, principal string }

func (k keytabFile) file() string { return k.path }

func (k keytabFile) load(conf *config.Config) (*user, error) {
	keys := keytab.New()
	if err := parseSecrets(k.path, keys.Unmarshal); err != nil {
		return nil, errors.Wrap(err, "read the keytab")
	}
	var held []string
	for _, entry := range keys.Entries {
		name, realm := strings.Join(entry.Principal.Components, "/"), entry.Principal.Realm
		if k.principal == "" || k.principal == name || k.principal == name+"@"+realm {
			return keytabUser(name, realm, keys, conf), nil
		}
		held = append(held, name+"@"+realm)
	}
	return nil, errors.Errorf("keytab %s has no key for %q; it has keys for %q", k.path, k.principal, slices.Compact(held))
}

func keytabUser(name, realm string, keys *keytab.Keytab, conf *config.Config) *user {
	// Of keys written in the same second gokrb5 takes the first, so put the latest versions there.
	sort.SliceStable(keys.Entries, func(i, j int) bool { return keys.Entries[i].KVNO > keys.Entries[j].KVNO })
	// Active Directory fails the negotiation of FAST, which gokrb5 would not go on to use.
	return &user{Client: client.NewWithKeytab(name, realm, keys, conf, client.DisablePAFXFAST(true))}
}

func defaultConfigFile() string {
	paths := filepath.SplitList(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"))
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return paths[0]
}

func loadConfig(path string) (conf *config.Config, err error) {
	data, err := readFile(path)
	if err != nil {
		return nil, errors.Wrap(err, "read the configuration")
	}
	err = recovering(func() error {
		conf, err = config.NewFromReader(text.NewReader(bytes.NewReader(data)))
		return err
	})
	// The directives that gokrb5 does not support are Kerberos 4's, and it has skipped them.
	if err != nil && !errors.As(err, new(config.UnsupportedDirective)) {
		return nil, errors.Wrapf(err, "read the configuration in %s", path)
	}
	return conf, nil
}

// parseSecrets reads a file of keys. It drops the parser's error, which may quote the file.
func parseSecrets(path string, parse func([]byte) error) error {
	data, err := readFile(path)
	if err != nil {
		return err
	}
	if recovering(func() error { return parse(data) }) != nil {
		return errors.Errorf("%s is cut short, damaged or of another format", path)
	}
	return nil
}

// recovering calls one of gokrb5's parsers, which panic on a file that ends too soon.
func recovering(parse func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("the file is malformed")
		}
	}()
	return parse()
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()

	data, err := text.ReadAtMost(f, path, maxFileSize, "MiB")
	return slices.Clip(data), err // gokrb5 slices without checking lengths, and would read into spare capacity
}
