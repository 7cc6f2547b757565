package recipes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/steady/steady/lab/field/internal/program"
)

// awsConfig is written out, since the SDK's loader would look for real credentials.
func awsConfig(s site, v variant) aws.Config {
	cfg := aws.Config{
		Region: "us-east-1", BaseEndpoint: aws.String(s.url()), Logger: logging.Nop{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: program.S3AccessKey, SecretAccessKey: program.S3SecretKey}, nil
		}),
		HTTPClient: awshttp.NewBuildableClient().WithTransportOptions(func(base *http.Transport) { base.TLSClientConfig = s.tls() }),
	}
	if v.steady {
		AWS(&cfg, s.tls())
	}
	if !v.ownRetries {
		cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	}
	return cfg
}

func s3Client(s site, v variant) *s3.Client {
	return s3.NewFromConfig(awsConfig(s, v), func(o *s3.Options) { o.UsePathStyle = true })
}

const partSize = 5 << 20 // the least that S3 allows

var (
	bucket, stored = aws.String("bucket"), aws.String("stored")
	upload         = randomBytes(partSize + 1000)
	download       = upload[:256<<10]
	slowDown       = s3Error(http.StatusServiceUnavailable, "SlowDown")
	requestTimeout = s3Error(http.StatusBadRequest, "RequestTimeout")
)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func s3Error(status int, code string) http.Handler {
	return answer(status, "<Error><Code>"+code+"</Code></Error>", "Content-Type", "application/xml")
}

// startS3 also returns a client that meets no faults.
func startS3(t *testing.T) (backend, *s3.Client) {
	server := program.StartSeaweed(t)
	proxy := proxyTo(t, server.URL, nil)
	client := s3Client(siteOf(newFront(t, proxy)), variant{ownRetries: true})
	_, err := client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: bucket})
	must(t, err)
	_, err = client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: bucket, Key: stored, Body: bytes.NewReader(download)})
	must(t, err)
	return backend{proxy, server.Process}, client
}

func fetch(ctx context.Context, client *s3.Client, key *string, want []byte) error {
	object, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: bucket, Key: key})
	if err != nil {
		return err
	}
	defer object.Body.Close()
	got, err := io.ReadAll(object.Body)
	if err == nil && !bytes.Equal(got, want) {
		panic("a download gave the wrong bytes and no error") // worse than any lost call
	}
	return err
}

// multipartEvery is how often an upload is large enough for two parts. The others are one small PUT.
const multipartEvery = 5

// uploader counts an upload as complete once checker has read it back.
func uploader(client, checker *s3.Client) call {
	manager := transfermanager.New(client, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold = partSize, partSize
	})
	return func(ctx context.Context, n int) error {
		key, object := aws.String(fmt.Sprint("upload-", rand.Uint64())), upload[:1000]
		if n%multipartEvery == 0 {
			object = upload
		}
		_, err := manager.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: bucket, Key: key, Body: bytes.NewReader(object)})
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout) // the check is no part of the call
		defer cancel()
		return fetch(ctx, checker, key, object)
	}
}

var s3Uploads = func() subject {
	var checker *s3.Client
	return subject{
		name: "AWS S3, uploads", page: "aws", server: "SeaweedFS", recipe: "AWS",
		hasRetries: true, shipsRetrying: true, recipeRetries: true,
		load:   load{calls: 20, callers: 4, quota: 4, interval: 400 * time.Millisecond},
		refuse: slowDown, failure: requestTimeout,
		start: func(t *testing.T) (server backend) {
			server, checker = startS3(t)
			return server
		},
		client: func(_ *testing.T, s site, v variant) call {
			return uploader(s3Client(s, v), checker)
		},
	}
}()

var s3Downloads = subject{
	name: "AWS S3, downloads", page: "aws", server: "SeaweedFS", recipe: "AWS",
	hasRetries: true, shipsRetrying: true, recipeRetries: true,
	load:   load{calls: 70, callers: 8, quota: 10, interval: 250 * time.Millisecond},
	refuse: slowDown, cutAfter: len(download) / 2,
	start: func(t *testing.T) backend {
		server, _ := startS3(t)
		return server
	},
	client: func(_ *testing.T, s site, v variant) call {
		client := s3Client(s, v)
		return func(ctx context.Context, _ int) error { return fetch(ctx, client, stored, download) }
	},
}

func dynamoAnswer(status int, body string) http.Handler {
	return answer(status, body, "Content-Type", "application/x-amz-json-1.0",
		"X-Amz-Crc32", strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(body))), 10))
}

var dynamoDB = subject{
	name: "AWS DynamoDB", page: "aws", server: "Model", recipe: "AWS",
	hasRetries: true, shipsRetrying: true, recipeRetries: true,
	refuse: dynamoAnswer(http.StatusBadRequest, `{"__type": "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`),
	start:  model(dynamoAnswer(http.StatusOK, `{"Item": {"id": {"S": "7"}}}`)),
	client: func(_ *testing.T, s site, v variant) call {
		client := dynamodb.NewFromConfig(awsConfig(s, v))
		return func(ctx context.Context, _ int) error {
			out, err := client.GetItem(ctx, &dynamodb.GetItemInput{
				TableName: aws.String("orders"), Key: map[string]types.AttributeValue{"id": &types.AttributeValueMemberS{Value: "7"}},
			})
			if err == nil && out.Item["id"] == nil {
				err = errors.New("the item is missing")
			}
			return err
		}
	},
}
