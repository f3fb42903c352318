// This example prints each verdict, and goes on across restarts of the aggregator. See docs/api.md.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const service = "epitaph-aggregator.epitaph-system.svc"

func main() {
	address := flag.String("address", service+":9470", "an aggregator")
	authority := flag.String("ca", "ca.crt", "the certificate from the ConfigMap epitaph-ca")
	tokenFile := flag.String("token-file", "token", `a token for the audience "epitaph.dev"`)
	namespace := flag.String("namespace", "", "only this namespace")
	flag.Parse()

	tls, err := credentials.NewClientTLSFromFile(*authority, service)
	if err != nil {
		log.Fatal(err)
	}
	connection, err := grpc.NewClient(*address, grpc.WithTransportCredentials(tls))
	if err != nil {
		log.Fatal(err)
	}
	request := &epitaphv1.WatchRequest{Namespace: *namespace, Kinds: []string{"pod_verdict"}, FillGaps: true}
	for {
		err := follow(epitaphv1.NewWatchServiceClient(connection), *tokenFile, request)
		if code := status.Code(err); code == codes.PermissionDenied || code == codes.InvalidArgument {
			log.Fatal(err)
		}
		log.Print("reconnecting: ", err)
		time.Sleep(2 * time.Second)
	}
}

// follow keeps the request's cursor current, until the stream breaks.
func follow(client epitaphv1.WatchServiceClient, tokenFile string, request *epitaphv1.WatchRequest) error {
	token, err := os.ReadFile(tokenFile) // each time, because the kubelet replaces a projected token
	if err != nil {
		return err
	}
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+strings.TrimSpace(string(token)))
	stream, err := client.Watch(ctx, request)
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if gap := response.GetGap(); gap != nil {
			log.Printf("a gap (%s); the stored verdicts follow, and may repeat", gap.GetReason())
		}
		if verdict := response.GetEvent().GetPodVerdict(); verdict != nil {
			pod := response.GetEvent().GetPod()
			fmt.Printf("%s/%s %s retryable=%s %s\n",
				pod.GetNamespace(), pod.GetName(), verdict.GetReasonCode(), verdict.GetRetryable(), verdict.GetReason())
		}
		if request.GetCursor() == "" && response.GetCursor() != "" {
			log.Print("watching")
		}
		request.Cursor = cmp.Or(response.GetCursor(), request.GetCursor())
	}
}
