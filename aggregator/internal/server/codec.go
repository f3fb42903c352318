package server

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// NewCodec returns the codec.
func NewCodec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

type codec struct{ encoding.CodecV2 }

// Marshal passes on what is encoded already. That must be in plain slices, which gRPC does not recycle.
func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	if encoded, ok := message.(*mem.BufferSlice); ok {
		return *encoded, nil
	}
	return c.CodecV2.Marshal(message)
}

// Unmarshal lets an agent's message that does not decode arrive empty, to be counted and dropped. gRPC would end the
// stream. Fields that this release does not know are dropped too, since nothing checks them.
func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	request, ok := message.(*epitaphv1.ReportRequest)
	if !ok {
		return c.CodecV2.Unmarshal(data, message)
	}
	if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data.Materialize(), request) != nil {
		request.Reset()
	}
	return nil
}
