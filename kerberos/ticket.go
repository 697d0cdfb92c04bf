package kerberos

import (
	"cmp"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/pkg/errors"
)

// A ticket admits its owner to one service.
type ticket struct {
	owner     *credentials.Credentials
	ticket    messages.Ticket
	key       types.EncryptionKey
	replaceAt time.Time // a little before it expires, so that it does not expire on its way
}

// A user is a gokrb5 client for the length of one exchange. Its own ticket handling is left unused: that renews
// in the background, and never rereads a file.
type user struct {
	*client.Client
	tgt *ticket // the ticket-granting ticket; nil until a keytab's user has logged in
}

// requestTicket reads the source afresh and asks the KDC for a ticket.
func requestTicket(conf *config.Config, src source, service string) (*ticket, error) {
	u, err := src.load(conf)
	if err != nil {
		return nil, err
	}
	defer u.Destroy() // ends the renewals that following a referral starts

	if u.tgt == nil {
		if u.tgt, err = u.logIn(); err != nil {
			return nil, errors.Wrapf(err, "log in as %s@%s", u.Credentials.UserName(), u.Credentials.Realm())
		}
	}
	home := u.Credentials.Realm()
	name, realm := types.ParseSPNString(service)
	realm = cmp.Or(realm, conf.ResolveRealm(name.NameString[len(name.NameString)-1]), home)
	tgt := u.tgt
	if realm != home {
		if tgt, err = u.trade(tgt, home, ticketGranter(realm)); err != nil {
			return nil, errors.Wrapf(err, "cross into realm %s", realm)
		}
	}
	return u.trade(tgt, realm, name)
}

func ticketGranter(realm string) types.PrincipalName {
	return types.PrincipalName{NameType: nametype.KRB_NT_SRV_INST, NameString: []string{"krbtgt", realm}}
}

// logIn gets a ticket-granting ticket with the user's key.
func (u *user) logIn() (*ticket, error) {
	req, err := messages.NewASReqForTGT(u.Credentials.Realm(), u.Config, u.Credentials.CName())
	if err != nil {
		return nil, err
	}
	reply, err := u.ASExchange(u.Credentials.Realm(), req, 0)
	if err != nil {
		return nil, err
	}
	return u.ticketIn(reply.KDCRepFields), nil
}

// trade shows a ticket-granting ticket to a realm's KDC, for a ticket to a service there.
func (u *user) trade(tgt *ticket, realm string, service types.PrincipalName) (*ticket, error) {
	_, reply, err := u.TGSREQGenerateAndExchange(service, realm, tgt.ticket, tgt.key, false)
	if err != nil {
		return nil, err
	}
	return u.ticketIn(reply.KDCRepFields), nil
}

func (u *user) ticketIn(reply messages.KDCRepFields) *ticket {
	end := reply.DecryptedEncPart.EndTime
	return &ticket{
		owner:     credentials.NewFromPrincipalName(u.Credentials.CName(), u.Credentials.Realm()),
		ticket:    reply.Ticket,
		key:       reply.DecryptedEncPart.Key,
		replaceAt: end.Add(-min(time.Minute, time.Until(end)/2)),
	}
}

// token returns a SPNEGO token that has not been used before: a scheduler refuses one that it has seen.
func (t *ticket) token() ([]byte, error) {
	offer, err := spnego.NewNegTokenInitKRB5(&client.Client{Credentials: t.owner}, t.ticket, t.key)
	if err != nil {
		return nil, err
	}
	return (&spnego.SPNEGOToken{Init: true, NegTokenInit: offer}).Marshal()
}
