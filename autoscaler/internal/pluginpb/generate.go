// Package pluginpb holds the Nomad Autoscaler's protocol for target plugins, and the code generated from it.
// Generating needs protoc 3.21 and its standard imports: Debian's protobuf-compiler and libprotobuf-dev.
package pluginpb

//go:generate sh -c "protoc --plugin=protoc-gen-go=`go tool -n protoc-gen-go` --go_out=paths=source_relative:. *.proto"
//go:generate sh -c "protoc --plugin=protoc-gen-go-grpc=`go tool -n protoc-gen-go-grpc` --go-grpc_out=paths=source_relative:. *.proto"
