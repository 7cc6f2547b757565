package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// item is one request for an embedding.
type item struct {
	number int
	Model  string `json:"model"`
	Input  string `json:"input"`
}

// each makes the items one at a time, as a reader of a file or a database cursor would.
func (b batch) each(yield func(item) bool) {
	for i := range b.items {
		it := item{number: i + 1, Model: "embedding-small", Input: strings.Repeat("x", i%100+1)}
		if b.badEvery > 0 && it.number%b.badEvery == 0 {
			it.Model = ""
		}
		if !yield(it) {
			return
		}
	}
}

type embedder struct {
	client  *http.Client
	baseURL string
}

// embed is one plain call: the retries and the pacing are in the client's transport.
func (e embedder) embed(ctx context.Context, it item) ([]float64, error) {
	body, err := json.Marshal(it)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.baseURL+"/v1/embeddings", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := e.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(resp.Body); err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %.200s", resp.Status, body)
	}
	var answer struct {
		Data []struct{ Embedding []float64 }
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, err
	}
	if len(answer.Data) == 0 {
		return nil, errors.New("the answer has no embedding")
	}
	return answer.Data[0].Embedding, nil
}
