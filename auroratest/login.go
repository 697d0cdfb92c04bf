package auroratest

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// anonymous is the user on record when logins are off.
const anonymous = "UNSECURE"

// A User can log in. One who is given no rights may only read.
type User struct {
	Name, Password string
	// Admin allows every call.
	Admin bool
	// Roles are those whose jobs and updates the user may change.
	Roles []string
	// Jobs are single job keys that the user may change.
	Jobs []aurora.JobKey
	// Operator allows the calls of the AuroraAdmin service, such as maintenance, and no change to a job.
	Operator bool
}

func (u User) mayChange(key aurora.JobKey) bool {
	return u.Admin || slices.Contains(u.Roles, key.Role) || slices.Contains(u.Jobs, key)
}

func (o *options) loginsOn() bool { return len(o.users) > 0 || o.negotiate != nil }

// identify returns who sent a request, with no name if it does not say. Bad credentials give the
// reply to send instead, whatever the request.
func (o *options) identify(r *http.Request) (User, *reply) {
	if o.negotiate != nil {
		return o.identifyByToken(r.Header.Get("Authorization"))
	}
	name, password, given := r.BasicAuth()
	if !given || !o.loginsOn() {
		return User{}, nil
	}
	if user, known := o.users[name]; known && user.Password == password {
		return user, nil
	}
	return User{}, o.challenge()
}

func (o *options) identifyByToken(header string) (User, *reply) {
	if header == "" {
		return User{}, nil
	}
	encoded, isNegotiate := strings.CutPrefix(header, "Negotiate ")
	token, err := base64.StdEncoding.DecodeString(encoded)
	if !isNegotiate || err != nil {
		return User{}, newReply(http.StatusBadRequest, "", "")
	}
	name, ok := o.negotiate(token)
	if !ok {
		return User{}, o.challenge()
	}
	user := o.users[name]
	user.Name = name
	return user, nil
}

func (o *options) challenge() *reply {
	r := newReply(http.StatusUnauthorized, "", "")
	if o.negotiate != nil {
		return r.with("WWW-Authenticate", "Negotiate")
	}
	return r.with("WWW-Authenticate", `BASIC realm="Apache Aurora Scheduler"`)
}
