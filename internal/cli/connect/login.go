package connect

import (
	"errors"
	"os"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/kerberos"
)

// login returns the option that logs in, if any, and a function that forgets the login.
func (s *Settings) login(cluster kiruna.Cluster) (opts []kiruna.Option, release func(), err error) {
	askedForKerberos := s.kerberos || s.keytab != ""
	switch {
	case askedForKerberos && (s.user != "" || s.Flags.Changed("password-file")):
		return nil, nil, errors.New("log in either with Kerberos or with a user and password, not both")
	case s.principal != "" && s.keytab == "":
		return nil, nil, errors.New("a principal needs --keytab or AURORA_KEYTAB")
	case askedForKerberos || s.clusterUsesKerberos(cluster):
		login, err := s.kerberosLogin()
		if err != nil {
			return nil, nil, err
		}
		// Close waits for a silent KDC, which must not hold up Ctrl-C.
		return []kiruna.Option{kiruna.WithAuth(login.Authorize)}, func() { go login.Close() }, nil
	case s.user == "" && !s.Flags.Changed("password-file"):
		return nil, func() {}, nil
	}
	user, password, err := s.credentials()
	return []kiruna.Option{kiruna.WithBasicAuth(user, password)}, func() {}, err
}

// clusterUsesKerberos reports whether clusters.json chooses the login. It gives way to a flag, but a password left in
// the environment is not sent to a Kerberos cluster.
func (s *Settings) clusterUsesKerberos(cluster kiruna.Cluster) bool {
	return strings.EqualFold(cluster.AuthMechanism, "KERBEROS") &&
		!s.Flags.Changed("user") && !s.Flags.Changed("password-file") && !s.Flags.Changed("kerberos")
}

func (s *Settings) kerberosLogin() (*kerberos.Login, error) {
	var opts []kerberos.Option
	if s.servicePrincipal != "" {
		opts = append(opts, kerberos.WithServicePrincipal(s.servicePrincipal))
	}
	if s.keytab != "" {
		return kerberos.FromKeytab(s.keytab, s.principal, opts...)
	}
	return kerberos.FromCache("", opts...)
}

// Credentials returns the user and the password, both of which must be set.
func (s *Settings) Credentials() (user, password string, err error) {
	if err := s.readEnvironment(); err != nil {
		return "", "", err
	}
	return s.credentials()
}

func (s *Settings) credentials() (user, password string, err error) {
	password = os.Getenv("AURORA_PASSWORD")
	switch {
	case s.user == "":
		err = errors.New("no user given: use --user or set AURORA_USER")
	case strings.Contains(s.user, ":"):
		err = errors.New("a user name may not contain a colon; the password goes in AURORA_PASSWORD or --password-file")
	case s.passwordFile != "" && password != "" && !s.Flags.Changed("password-file"):
		err = errors.New("AURORA_PASSWORD and AURORA_PASSWORD_FILE are both set: unset one")
	case s.passwordFile != "":
		if *s.filePassword == "" {
			*s.filePassword, err = input.Password(s.passwordFile)
		}
		password = *s.filePassword
	case password == "":
		err = errors.New("a user needs a password: set AURORA_PASSWORD or use --password-file")
	}
	return s.user, password, err
}
