package main

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
)

// agent stands in for the Nomad Autoscaler. It writes and reads each message by the agent's own names and field
// numbers, without package pluginpb, so that a mistake in our .proto files fails a test.
type agent struct {
	fake
	client *plugin.Client
	conn   *grpc.ClientConn
}

const (
	baseService   = "/hashicorp.nomad_autoscaler.plugins.base.proto.v1.BasePluginService/"
	targetService = "/hashicorp.nomad_autoscaler.plugins.target.proto.v1.TargetPluginService/"

	directionNone, directionDown, directionUp = 1, 2, 3
)

// build builds the plugin, and returns its path.
func build(tb testing.TB) string {
	path := filepath.Join(tb.TempDir(), "aurora")
	if out, err := exec.Command("go", "build", "-o", path, ".").CombinedOutput(); err != nil {
		tb.Fatalf("go build: %v\n%s", err, out)
	}
	return path
}

// startAgent runs the plugin with only the given variables, and writes the agent's log at its default level.
func startAgent(f fake, path string, log io.Writer, env ...string) *agent {
	f.Helper()
	cmd := exec.Command(path)
	cmd.Env = env
	a := &agent{fake: f, client: plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion:  1,
			MagicCookieKey:   "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3",
		},
		Plugins:          plugin.PluginSet{"base": connection{}, "target": connection{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Cmd:              cmd,
		SkipHostEnv:      true,
		Logger:           hclog.New(&hclog.LoggerOptions{Output: log, Level: hclog.Info}),
	})}
	f.Cleanup(a.client.Kill)
	rpc, err := a.client.Client()
	f.OK(err)
	conn, err := rpc.Dispense("target")
	f.OK(err)
	a.conn = conn.(*grpc.ClientConn)
	return a
}

// connection is a plugin whose client is the bare connection.
type connection struct {
	plugin.NetRPCUnsupportedPlugin
	plugin.GRPCPlugin
}

func (connection) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

func (a *agent) pluginInfo() (name string, kind uint64) {
	a.Helper()
	reply, err := a.call(baseService+"PluginInfo", nil)
	a.OK(err)
	fields := a.decode(reply)
	return string(fields.bytes[1][0]), fields.numbers[2]
}

func (a *agent) setConfig(config block) error {
	_, err := a.call(baseService+"SetConfig", message{}.block(1, config))
	return err
}

type agentStatus struct {
	ready bool
	count int
	meta  block
}

func (a *agent) status(policy block) (agentStatus, error) {
	reply, err := a.call(targetService+"Status", message{}.block(1, policy))
	fields := a.decode(reply)
	s := agentStatus{ready: fields.numbers[1] == 1, count: int(fields.numbers[2]), meta: block{}}
	for _, entry := range fields.bytes[3] {
		pair := a.decode(entry).bytes
		s.meta[string(pair[1][0])] = string(pair[2][0])
	}
	return s, err
}

func (a *agent) scale(policy block, count, direction int64, meta string) error {
	action := message{}.number(1, count).bytes(2, []byte("load")).number(3, 0).number(4, direction).
		bytes(5, message{}.bytes(2, []byte(meta)))
	_, err := a.call(targetService+"Scale", message{}.bytes(1, action).block(2, policy))
	return err
}

func (a *agent) call(method string, request message) (reply message, err error) {
	err = a.conn.Invoke(a.Context(), method, request, &reply, grpc.ForceCodec(rawCodec{}))
	return reply, err
}

// message is an encoded protobuf message. Its methods add a field.
type message []byte

func (m message) number(field protowire.Number, n int64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(n))
}

func (m message) bytes(field protowire.Number, b []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), b)
}

func (m message) block(field protowire.Number, b block) message {
	for key, value := range b {
		m = m.bytes(field, message{}.bytes(1, []byte(key)).bytes(2, []byte(value)))
	}
	return m
}

type fields struct {
	numbers map[protowire.Number]uint64
	bytes   map[protowire.Number][]message
}

func (a *agent) decode(m message) fields {
	f := fields{map[protowire.Number]uint64{}, map[protowire.Number][]message{}}
	for len(m) > 0 {
		field, kind, size := protowire.ConsumeField(m)
		a.OK(protowire.ParseError(size))
		switch value := m[protowire.SizeTag(field):size]; kind {
		case protowire.VarintType:
			f.numbers[field], _ = protowire.ConsumeVarint(value)
		case protowire.BytesType:
			b, _ := protowire.ConsumeBytes(value)
			f.bytes[field] = append(f.bytes[field], b)
		default:
			a.OK(fmt.Errorf("field %d has wire type %d, which the agent does not expect", field, kind))
		}
		m = m[size:]
	}
	return f
}

// rawCodec passes messages through as they are.
type rawCodec struct{}

func (rawCodec) Name() string                  { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error) { return v.(message), nil }

func (rawCodec) Unmarshal(data []byte, v any) error {
	*v.(*message) = append(message{}, data...)
	return nil
}
