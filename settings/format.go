package settings

// These types are the file format. The decoder and the JSON Schema both follow their tags:
//
//   - key is the field's name in the file, and doc is its description in the schema.
//   - is:"required" must be there.
//   - is:"short" gets the value where a file gives one in place of the whole section, as in "rate: 10/s".
//
// A nil pointer is a field that the file leaves out.

type document struct {
	Stacks map[name]stackSection `key:"stacks" is:"required" doc:"The stacks, by name. The one named default serves the requests that match no route."`
}

type stackSection struct {
	Routes       []text              `key:"routes" doc:"The requests that this stack serves, as patterns of Go's http.ServeMux, such as POST api.example.com/v1/."`
	Timeout      *timeoutSection     `key:"timeout" doc:"Time limits, all off by default. One value alone is the total."`
	Reads        []text              `key:"reads" doc:"POSTs that change nothing: patterns, or graphql, elasticsearch, prometheus or dynamodb."`
	Idempotency  *idempotencySection `key:"idempotency" doc:"Adds idempotency keys to writes, which are then retried. Only for a server that honours them."`
	Retry        retrySection        `key:"retry" doc:"Sends a failed call again where that is safe."`
	Hedge        *hedgeSection       `key:"hedge" doc:"Sends a second copy of a slow read."`
	Pools        []poolSection       `key:"pools" doc:"Spread calls over API keys, deployments or replicas."`
	Breaker      breakerSection      `key:"breaker" doc:"Stops sending calls that are sure to fail."`
	Rate         *rateSection        `key:"rate" doc:"A rate that you know, such as 600/min."`
	Concurrency  *concurrencySection `key:"concurrency" doc:"A cap on calls in flight."`
	Adaptive     adaptiveSection     `key:"adaptive" doc:"Learns the server's quota."`
	Queue        queueSection        `key:"queue" doc:"Bounds on each queue of the stack."`
	LogSlowCalls *timeout            `key:"log_slow_calls" doc:"Logs each call that takes this long, with its timeline. Off by default."`
	LLM          *llmSection         `key:"llm" doc:"Makes this a stack for model APIs. A reload cannot turn it on or off."`
}

type timeoutSection struct {
	Total   *timeout `key:"total" is:"short" doc:"The whole call: queues, retries and the response body."`
	Attempt *timeout `key:"attempt" doc:"From sending one attempt to its response headers."`
	Idle    *timeout `key:"idle" doc:"One wait for more of the response body."`
}

type idempotencySection struct {
	Enabled     *boolean     `key:"enabled" is:"short" doc:"True if the section is there."`
	Header      *headerName  `key:"header" doc:"The header that carries the key. The default is Idempotency-Key."`
	Quoted      *boolean     `key:"quoted" doc:"Sends the key in double quotes."`
	FromContent *boolean     `key:"from_content" doc:"Derives the key from the request, so that two writes that look alike count as one."`
	Vary        []headerName `key:"vary" doc:"Further headers that such a key covers."`
}

type retrySection struct {
	Enabled      *boolean  `key:"enabled" is:"short" doc:"True by default."`
	MaxAttempts  *count    `key:"max_attempts" doc:"Counts the first attempt too. The default is 4."`
	MinBackoff   *duration `key:"min_backoff" doc:"The default is 250ms."`
	MaxBackoff   *duration `key:"max_backoff" doc:"The default is 30s."`
	MaxWait      *wait     `key:"max_wait" doc:"The longest wait that is begun before a retry. The default is 2min."`
	Budget       *fraction `key:"budget" doc:"Retries as a share of the calls to each host. The default is 20%."`
	RepeatWrites *boolean  `key:"repeat_writes" doc:"Your word that every POST and PATCH may take effect twice."`
}

type hedgeSection struct {
	Enabled    *boolean  `key:"enabled" is:"short" doc:"True if the section is there."`
	Delay      *duration `key:"delay" doc:"The wait before a copy is sent. By default it is learned."`
	Percentile *fraction `key:"percentile" doc:"The share of answers that a learned delay waits for. The default is 95%."`
	Budget     *fraction `key:"budget" doc:"Copies as a share of the calls to each host. The default is 10%."`
}

type poolSection struct {
	BaseURL secret          `key:"base_url" is:"required" doc:"The base URL that the client calls."`
	Members []memberSection `key:"members" is:"required" doc:"The places that a call can go."`
}

type memberSection struct {
	Name    text                  `key:"name" doc:"Stands for the member in logs and metrics, so it must be no secret."`
	BaseURL secret                `key:"base_url" doc:"Replaces the pool's base URL. ${NAME} is read from the environment."`
	Headers map[headerName]secret `key:"headers" doc:"Set on each request, such as Authorization: Bearer ${API_KEY}."`
	Keep    []text                `key:"keep" doc:"Names of the caller's credentials that this member gets all the same."`
	Weight  *amount               `key:"weight" doc:"Its share of the calls. The default is 1."`
}

type breakerSection struct {
	Enabled             *boolean              `key:"enabled" is:"short" doc:"True by default."`
	Force               map[text]breakerState `key:"force" doc:"Holds the breaker of a host open or closed. Give a port only if the URLs have one."`
	FailureRatio        *fraction             `key:"failure_ratio" doc:"Opens when this share of the attempts in the window fail. Replaces the default rule."`
	MinAttempts         *count                `key:"min_attempts" doc:"The attempts that the window must hold first. Replaces the default rule."`
	Window              *duration             `key:"window" doc:"How far back failure_ratio looks. Replaces the default rule."`
	ConsecutiveFailures *count                `key:"consecutive_failures" doc:"Opens after this many failures in a row. Replaces the default rule."`
	OpenFor             *duration             `key:"open_for" doc:"How long an open breaker sends nothing before it probes."`
	HoldFor             *wait                 `key:"hold_for" doc:"How long after it opens calls wait for a probe, and are not refused."`
}

type rateSection struct {
	Limit     rate                   `key:"limit" is:"required short" doc:"Calls in a span of time, such as 600/min, or unlimited."`
	Burst     *count                 `key:"burst" doc:"How many may go at once. The default is one second's worth, and at least 1."`
	Per       *grouping              `key:"per" doc:"Gives each host, tenant or credential the whole limit."`
	Overrides map[text]*rateOverride `key:"overrides" doc:"Other limits for some of the hosts or tenants."`
}

type rateOverride struct {
	Limit rate   `key:"limit" is:"required short" doc:"Calls in a span of time, such as 600/min, or unlimited."`
	Burst *count `key:"burst" doc:"The default is one second's worth, and at least 1."`
}

type concurrencySection struct {
	Limit count     `key:"limit" is:"required short" doc:"How many calls may be in flight."`
	Per   *grouping `key:"per" doc:"Gives each host, tenant or credential the whole limit."`
}

type adaptiveSection struct {
	Enabled *boolean `key:"enabled" is:"short" doc:"True by default. A reload cannot change it in a stack with an llm section."`
	NoCap   *boolean `key:"no_cap" doc:"Never caps the calls in flight to a server that is slowing down."`
}

type queueSection struct {
	MaxWait      *wait    `key:"max_wait" doc:"The longest that a call waits for one limit. The default is 2min."`
	MaxLength    *count   `key:"max_length" doc:"How many calls may wait for one limit. The default is 100,000. A reload cannot change it in a stack with a pool or an llm section."`
	ArrivalOrder *boolean `key:"arrival_order" doc:"Serves calls strictly in order of arrival, with no fair shares."`
}

type llmSection struct {
	Enabled        *boolean               `key:"enabled" is:"short" doc:"True if the section is there."`
	Models         []text                 `key:"models" doc:"Tried in order, in place of the model that a request names."`
	Tiers          map[text][]text        `key:"tiers" doc:"Lists of models by name, for llm.WithTier."`
	ModelTimeout   *timeout               `key:"model_timeout" doc:"How long each model has to begin its answer."`
	LastResort     *text                  `key:"last_resort" doc:"The reply when every model has failed."`
	StreamUsage    *boolean               `key:"stream_usage" doc:"Asks for the usage of each streamed chat completion."`
	Quotas         map[text]*quotaSection `key:"quotas" doc:"Limits on tokens, by model. The name * is for every other model."`
	Prices         map[text]*priceSection `key:"prices" doc:"Dollars for a million tokens, by model. These replace those of price_file."`
	PriceFile      *text                  `key:"price_file" doc:"Prices in LiteLLM's JSON format. A relative path starts at this file's folder."`
	PriceProviders []text                 `key:"price_providers" doc:"Providers in price_file whose models are also known by their bare names."`
	MaxSpend       *money                 `key:"max_spend" doc:"Refuses calls once this process has spent so much."`
	Budgets        budgetsSection         `key:"budgets" doc:"Caps on what each tenant spends."`
}

type quotaSection struct {
	Tokens *quota `key:"tokens" is:"short" doc:"Input and output together, such as 30k/min."`
	Input  *quota `key:"input" doc:"Input alone."`
	Output *quota `key:"output" doc:"Output alone."`
}

type priceSection struct {
	Input          price  `key:"input" is:"required" doc:"Dollars for a million tokens of prompt."`
	Output         price  `key:"output" is:"required" doc:"Dollars for a million generated tokens."`
	Cached         *price `key:"cached" doc:"Input that is read from the cache. The default is input."`
	CacheWrite     *price `key:"cache_write" doc:"Input that is written to the cache. The default is input."`
	CacheWriteHour *price `key:"cache_write_hour" doc:"Input that is kept in the cache for an hour. The default is cache_write."`
	Reasoning      *price `key:"reasoning" doc:"Output that was thinking. The default is output."`
}

type budgetsSection struct {
	Default  *budgetSection          `key:"default" doc:"The budget of each tenant that is not listed, and of calls with no tenant."`
	Tenants  map[text]*budgetSection `key:"tenants" doc:"Budgets by tenant. Each replaces the whole of the default."`
	TimeZone *timeZone               `key:"time_zone" doc:"Where days and months begin, such as Europe/Berlin. The default is UTC. A reload cannot change it."`
}

type budgetSection struct {
	Day   *money `key:"day" doc:"Dollars for a calendar day. $0 allows nothing."`
	Month *money `key:"month" doc:"Dollars for a calendar month. $0 allows nothing."`
}
