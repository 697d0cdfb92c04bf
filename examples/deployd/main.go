// Deployd is a deploy service, with approval over HTTP. It keeps only the keys of its updates, as file names in a
// folder, so it can be restarted at any moment: the scheduler has the rest.
//
//	deployd SCHEDULER_URL FOLDER
//
//	curl --data-binary @till.yaml localhost:8090/deploys    # prints the update's KEY
//	curl localhost:8090/deploys/KEY
//	curl localhost:8090/deploys/KEY -d batch=1 -d decision=continue -d who=ann -d why='graphs look fine'
//
// It checks no logins. A real one would, and would take "who" from them.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: deployd SCHEDULER_URL FOLDER")
	}
	client, err := kiruna.NewClient(kiruna.WithURL(os.Args[1]))
	if err != nil {
		log.Fatal(err)
	}
	handler, err := newService(context.Background(), client, os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: "localhost:8090", Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

type service struct {
	ctx     context.Context // ends when the service stops, which leaves its updates as they are
	client  *kiruna.Client
	folder  string
	deploys sync.Map // of *deploy, by the text of its update's key
}

// newService picks up the updates that an earlier run has left.
func newService(ctx context.Context, client *kiruna.Client, folder string) (http.Handler, error) {
	s := &service{ctx: ctx, client: client, folder: folder}
	files, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		name, _ := url.PathUnescape(file.Name()) // if it is not valid, neither is the key
		key, err := kiruna.ParseUpdateKey(name)
		if err != nil {
			return nil, fmt.Errorf("file %q: %w", file.Name(), err)
		}
		s.follow(key)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /deploys", s.start)
	mux.HandleFunc("GET /deploys/{key...}", s.about((*deploy).show))
	mux.HandleFunc("POST /deploys/{key...}", s.about((*deploy).decide))
	return mux, nil
}

// start begins the deploy of a job file. If the service dies before it has the key, the same request adopts the update.
func (s *service) start(w http.ResponseWriter, r *http.Request) {
	jobs, _, err := jobfile.Read(r.Body, "the request")
	if err != nil || len(jobs) != 1 {
		http.Error(w, fmt.Sprint(errors.Join(errors.New("send a file with one job"), err)), http.StatusBadRequest)
		return
	}
	opts := kiruna.DeployOptions{Detach: true, Again: r.URL.Query().Has("again")}
	p, err := s.client.Deploy(r.Context(), jobs[0], opts)
	if err == nil && p.Key.ID != "" {
		err = os.WriteFile(filepath.Join(s.folder, url.PathEscape(p.Key.String())), nil, 0o600)
		s.follow(p.Key)
	}
	if err != nil {
		http.Error(w, err.Error(), httpStatus(err))
		return
	}
	fmt.Fprint(w, p.Key) // nothing, if there is no change
}

func httpStatus(err error) int {
	switch kind, repeat := kiruna.Classify(err); {
	case repeat, kind == kiruna.KindUnknown: // a deploy adopts its own update, so it is safe to repeat even then
		return http.StatusServiceUnavailable
	case kind == kiruna.KindUsage:
		return http.StatusBadRequest
	case kind == kiruna.KindHeld, errors.Is(err, kiruna.ErrQuota):
		return http.StatusConflict
	}
	return http.StatusInternalServerError
}

// follow takes an update to its end in the background, unless that is under way.
func (s *service) follow(key kiruna.UpdateKey) {
	d := new(deploy)
	if _, known := s.deploys.LoadOrStore(key.String(), d); known {
		return
	}
	go func() {
		_, err := s.client.Attach(s.ctx, key, kiruna.DeployOptions{
			Gate:       d.gate,
			OnProgress: func(p kiruna.Progress) { d.change(func() { d.Progress = p }) },
		})
		kind, _ := kiruna.Classify(err)
		d.change(func() { d.Result = result{Done: true, Failure: kind} })
		if err != nil {
			log.Print(err)
		}
	}()
}

func (s *service) about(handle func(*deploy, http.ResponseWriter, *http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		found, _ := s.deploys.Load(r.PathValue("key"))
		d, ok := found.(*deploy)
		if !ok {
			http.NotFound(w, r)
			return
		}
		_ = r.ParseForm() // so that a slow client does not hold the lock; decide refuses a form that is cut short
		d.change(func() { handle(d, w, r) })
	}
}

// deploy is how one update stands.
type deploy struct {
	Progress kiruna.Progress `json:"progress"`
	Awaits   int             `json:"awaits,omitempty"` // the batch that is to be approved
	Result   result          `json:"result"`

	mu      sync.Mutex
	answers chan answer // has room for the one answer about that batch
}

type result struct {
	Done    bool        `json:"done"`
	Failure kiruna.Kind `json:"failure,omitempty"`
}

type answer struct {
	decision kiruna.Decision
	who, why string
}

func (d *deploy) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// gate waits for a person. Its context ends if the service stops, or if someone moves the update on by other means.
func (d *deploy) gate(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	answers := make(chan answer, 1)
	d.change(func() {
		d.Awaits = p.Batch
		d.answers = answers
	})
	defer d.change(func() { d.Awaits = 0 })
	select {
	case a := <-answers:
		kiruna.Decided(ctx, a.who, a.why)
		return a.decision, nil
	case <-ctx.Done():
		return kiruna.Hold, ctx.Err()
	}
}

func (d *deploy) show(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(d) // it fails only if the client has gone
}

// decide takes an answer that names its batch, so that one which is sent twice cannot approve the next.
func (d *deploy) decide(w http.ResponseWriter, r *http.Request) {
	decisions := map[string]kiruna.Decision{"continue": kiruna.Continue, "rollback": kiruna.Rollback}
	decision, ok := decisions[r.FormValue("decision")]
	switch {
	case !ok || r.FormValue("who") == "":
		http.Error(w, "give who, and a decision of continue or rollback", http.StatusBadRequest)
	case d.Awaits == 0 || r.FormValue("batch") != fmt.Sprint(d.Awaits):
		http.Error(w, "that batch is not waiting for approval", http.StatusConflict)
	default:
		d.Awaits = 0
		d.answers <- answer{decision, r.FormValue("who"), r.FormValue("why")}
		w.WriteHeader(http.StatusAccepted)
	}
}
