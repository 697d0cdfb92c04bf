package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// site is a cluster that runs v1, and a service that can be killed and started again.
type site struct {
	*rig.Rig
	folder  string
	handler http.Handler
	kill    func()
}

func onSite(t *testing.T, test func(*site)) {
	folder := t.TempDir()
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(rig.Till(3, "v1"))
		s := &site{Rig: r, folder: folder}
		s.start()
		test(s)
	})
}

func (s *site) start() {
	ctx, stop := context.WithCancel(s.Ctx)
	client, kill := s.NewProcess()
	s.handler = rig.Must(newService(ctx, client, s.folder))
	s.kill = func() {
		kill()
		stop()
	}
	time.Sleep(time.Minute)
}

// send makes a request, checks its status, and gives the cluster a minute.
func (s *site) send(method, path, body string, status int) string {
	s.Helper()
	reply := httptest.NewRecorder()
	s.handler.ServeHTTP(reply, httptest.NewRequestWithContext(s.Ctx, method, path, strings.NewReader(body)))
	s.Equal(fmt.Sprint("the status of ", path, ", with ", reply.Body), reply.Code, status)
	time.Sleep(time.Minute)
	return reply.Body.String()
}

func (s *site) postV2(query string, status int) (key string) {
	s.Helper()
	job := rig.Till(3, "v2")
	job.Update.AutoPause = true
	var file strings.Builder
	s.OK(jobfile.Write(&file, job))
	return s.send(http.MethodPost, "/deploys"+query, file.String(), status)
}

func (s *site) decide(key string, batch int, decision string, status int) {
	s.Helper()
	s.send(http.MethodPost, fmt.Sprintf("/deploys/%s?batch=%d&decision=%s&who=ann&why=graphs", key, batch, decision), "", status)
}

func (s *site) state(key string) *deploy {
	d := new(deploy)
	s.OK(json.Unmarshal([]byte(s.send(http.MethodGet, "/deploys/"+key, "", http.StatusOK)), d))
	return d
}

func TestRestartDuringAnApproval(t *testing.T) {
	onSite(t, func(s *site) {
		key := s.postV2("", http.StatusOK)
		s.Equal("the key of the same request", s.postV2("", http.StatusOK), key)
		s.decide(key, 1, "continue", http.StatusAccepted)
		s.decide(key, 1, "continue", http.StatusConflict)
		s.kill()
		s.start()
		s.Equal("the batch that awaits approval", s.state(key).Awaits, 2)
		s.Equal("the job meanwhile", s.State(rig.TillKey), "0:v2 1:v2 2:v1")
		s.decide(key, 2, "continue", http.StatusAccepted)
		s.Equal("the result", s.state(key).Result, result{Done: true})
		s.Equal("the job", s.State(rig.TillKey), "0:v2 1:v2 2:v2")

		details := rig.Must(s.Client.GetJobUpdate(s.Ctx, rig.Must(kiruna.ParseUpdateKey(key))))
		s.Says(string(rig.Must(json.Marshal(details.UpdateEvents))), "Batch 2 approved by ann: graphs")
		files := rig.Must(os.ReadDir(s.folder))
		s.Equal("the files, and their size", []any{len(files), rig.Must(files[0].Info()).Size()}, []any{1, int64(0)})
	})
}

func TestRollbackWhileTheServiceIsDown(t *testing.T) {
	onSite(t, func(s *site) {
		key := s.postV2("", http.StatusOK)
		s.kill()
		s.OK(s.Client.RollbackJobUpdate(s.Ctx, rig.Must(kiruna.ParseUpdateKey(key)), "errors at the tills"))
		time.Sleep(time.Minute)
		s.start()
		d := s.state(key)
		s.Equal("the result", d.Result, result{Done: true, Failure: kiruna.KindFailed})
		s.Equal("the status", d.Progress.Status, aurora.JobUpdateStatus_ROLLED_BACK)
		s.postV2("", http.StatusConflict)
		s.Equal("the job", s.State(rig.TillKey), "0:v1 1:v1 2:v1")

		again := s.postV2("?again", http.StatusOK)
		s.decide(again, 1, "rollback", http.StatusAccepted)
		s.Equal("the result of a rejection", s.state(again).Result.Failure, kiruna.KindFailed)
	})
}

func TestBadRequests(t *testing.T) {
	onSite(t, func(s *site) {
		s.send(http.MethodPost, "/deploys", "role: [", http.StatusBadRequest)
		s.send(http.MethodGet, "/deploys/shop/prod/till/other", "", http.StatusNotFound)
		s.decide(s.postV2("", http.StatusOK), 1, "maybe", http.StatusBadRequest)
	})
}
