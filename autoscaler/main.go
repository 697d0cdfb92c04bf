// Command aurora is a target plugin for the Nomad Autoscaler, with which its policies scale Aurora services.
// The agent starts it, and finds it by the name of its file:
//
//	go build -o aurora .
//
// The guide is docs/guides/scaling.md.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/kiruna-sdk/kiruna/autoscaler/internal/pluginpb"
)

func main() {
	// Standard output is go-plugin's. The agent copies JSON on standard error to its log, and filters it by level.
	log := hclog.New(&hclog.LoggerOptions{Output: os.Stderr, JSONFormat: true, Level: hclog.Debug})
	s := &server{log: log}
	defer s.close()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion:  1,
			MagicCookieKey:   "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3",
		},
		Plugins: plugin.PluginSet{
			"base":   grpcService{desc: &pluginpb.BasePluginService_ServiceDesc, server: s},
			"target": grpcService{desc: &pluginpb.TargetPluginService_ServiceDesc, server: s},
		},
		GRPCServer: plugin.DefaultGRPCServer,
		Logger:     log,
	})
}

// grpcService offers one gRPC service to go-plugin.
type grpcService struct {
	plugin.NetRPCUnsupportedPlugin
	desc   *grpc.ServiceDesc
	server *server
}

func (s grpcService) GRPCServer(_ *plugin.GRPCBroker, g *grpc.Server) error {
	g.RegisterService(s.desc, s.server)
	return nil
}

// GRPCClient is the agent's half of the interface.
func (grpcService) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.ErrUnsupported
}
