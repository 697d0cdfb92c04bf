package auroratest

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"mime"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	plainText = "text/plain;charset=utf-8"

	// homePage reads as the real one does, which lists many pages that the fake has not.
	homePage = `<!doctype html>
<html lang='en'>
<head><title>Aurora Administration</title></head>
<body>
    <h3>Enduser Interface</h3> /mname /scheduler /updates
    <h3>Cluster Overview</h3> /agents /cron /maintenance /offers /pendingtasks /quotas /state /tiers /utilization
    <h3>Scheduler API</h3> /apiclient/api.html
    <h3>Scheduler Internals</h3> /contention /leaderhealth /logconfig /services /structdump /threads
    <h3>Statistics</h3> /graphview /vars
</body>
</html>
`
	noLeaderPage = `<!doctype html>
<html lang='en'>
<head><title>Aurora</title></head>
<body>
    <h2>No Leader Found</h2>

    <p>It appears that the scheduler is failing over. This is routine behavior that should last no more than a few minutes.</p>
</body>
</html>
`
	isLeader     = "This is the leading scheduler."
	isFollower   = "Another instance is the leading scheduler."
	isLeaderless = "There is no leading scheduler or the leader is unknown."
	healthLegend = "\n\nThis endpoint can indicate to a load balancer which among a group of schedulers is leading.\n\n" +
		"The response codes are:\n200: " + isLeader + "\n503: " + isFollower + "\n502: " + isLeaderless
)

// A protocol is a Thrift encoding, named by its content type.
type protocol string

const (
	binaryProtocol protocol = "application/vnd.apache.thrift.binary"
	jsonProtocol   protocol = "application/vnd.apache.thrift.json"
)

func (p protocol) over(buf *thrift.TMemoryBuffer) thrift.TProtocol {
	if p == binaryProtocol {
		return thrift.NewTBinaryProtocolConf(buf, nil)
	}
	return thrift.NewTJSONProtocol(buf)
}

func (p protocol) reading(body []byte) thrift.TProtocol {
	return p.over(&thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(body)})
}

// requestProtocol returns the protocol that a content type stands for, or else the refusal.
func requestProtocol(contentType string) (protocol, *reply) {
	if contentType == "" {
		return jsonProtocol, nil
	}
	media, params, err := mime.ParseMediaType(contentType)
	if err != nil || !strings.Contains(media, "/") {
		return "", serverError()
	}
	bare, utf8 := len(params) == 0, len(params) == 1 && strings.EqualFold(params["charset"], "utf-8")
	switch p := protocol(media); {
	case p == binaryProtocol && bare:
		return binaryProtocol, nil
	case p == jsonProtocol && (bare || utf8), bare && (media == "application/json" || media == "application/x-thrift"):
		return jsonProtocol, nil
	case utf8 && media == "application/json":
		contentType = "application/json; charset=UTF-8" // as Jetty spells the types that it knows
	}
	return "", newReply(http.StatusUnsupportedMediaType, "", "Unsupported Content-Type: "+contentType)
}

func replyProtocol(r *http.Request) protocol {
	if protocol(r.Header.Get("Accept")) == binaryProtocol {
		return binaryProtocol
	}
	return jsonProtocol
}

func serverError() *reply {
	return newReply(http.StatusInternalServerError, "", "").with("Cache-Control", "must-revalidate,no-cache,no-store")
}

// serve answers one request to an endpoint, which stops when ctx ends.
func (s *Server) serve(ctx context.Context, e *endpoint, r *http.Request, body []byte) *reply {
	if strings.HasPrefix(r.URL.Path, observersPath) {
		return s.serveObservers(r)
	}
	var rep *reply
	if r.URL.Path == "/api" {
		rep = s.serveAPI(ctx, e, r, body)
	} else {
		rep = s.servePage(e, r)
	}
	if rep == nil || ctx.Err() != nil {
		return nil
	}
	now := s.options.model.Now().UTC()
	if !s.options.noDate {
		rep.with("Date", now.Add(s.options.dateSkew).Format(http.TimeFormat))
	}
	if _, _, basic := r.BasicAuth(); basic && s.options.loginsOn() && r.URL.Path == "/api" {
		yesterday := now.AddDate(0, 0, -1).Format("Mon, 02-Jan-2006 15:04:05 GMT")
		rep.with("Set-Cookie", "rememberMe=deleteMe; Path=/; Max-Age=0; Expires="+yesterday)
	}
	if rep.status == http.StatusOK {
		rep.with("Vary", "Accept-Encoding, User-Agent")
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			rep.with("Content-Encoding", "gzip").body = compress(rep.body)
		}
	}
	return rep
}

// compressors are pooled, since making one costs more than most calls do.
var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return w
}}

func compress(body []byte) []byte {
	var buf bytes.Buffer
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(&buf)
	_, _ = w.Write(body) // writes to a buffer do not fail
	_ = w.Close()
	return buf.Bytes()
}

// redirect returns the reply of an endpoint that does not lead, or nil if it is to serve the request.
func (s *Server) redirect(e *endpoint, r *http.Request) *reply {
	switch {
	case s.leader == e.index || r.Header.Values(aurora.BYPASS_LEADER_REDIRECT_HEADER_NAME) != nil:
		return nil
	case s.leader == NoLeader:
		return newReply(http.StatusServiceUnavailable, "", noLeaderPage)
	default:
		leader := "http://" + s.endpoints[s.leader].advertised
		return newReply(http.StatusTemporaryRedirect, "", "").with("Location", leader+r.URL.RequestURI())
	}
}

func (s *Server) servePage(e *endpoint, r *http.Request) *reply {
	_, refusal := s.options.identify(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r.URL.Path {
	case "/health":
		return newReply(http.StatusOK, plainText, "OK\n")
	case "/leaderhealth":
		return s.leaderHealth(e)
	case "/":
		return newReply(http.StatusOK, "text/html", homePage).with("Cache-Control", "max-age=3600").
			with("Accept-Ranges", "bytes").with("Last-Modified", time.Unix(0, 0).UTC().Format(http.TimeFormat))
	}
	contentType, page, err := s.model.Page(r.URL.Path)
	switch {
	case err != nil:
		return serverError()
	case contentType == "":
		return newReply(http.StatusNotFound, "", "")
	}
	return cmp.Or(refusal, s.redirect(e, r), newReply(http.StatusOK, contentType, string(page)))
}

func (s *Server) leaderHealth(e *endpoint) *reply {
	status, state := http.StatusServiceUnavailable, isFollower
	switch s.leader {
	case e.index:
		status, state = http.StatusOK, isLeader
	case NoLeader:
		status, state = http.StatusBadGateway, isLeaderless
	}
	return newReply(status, plainText, "Current status: "+state+healthLegend)
}
