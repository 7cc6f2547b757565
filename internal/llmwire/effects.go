package llmwire

import "github.com/tidwall/gjson"

// hasEffects reports whether a field of a request makes the provider keep something, or act on another system.
func hasEffects(field string, value gjson.Result) bool {
	switch field {
	case "background", "deferred", "store", "store_messages":
		return value.Type == gjson.True
	case "conversation", "conversation_id", "thread", "thread_id", "container":
		// A turn is added to what the provider holds. Anthropic lets a thread be continued only once.
		return value.Type != gjson.Null
	case "agent", "agent_id", "agent_reference":
		return value.Type != gjson.Null // an agent's tools are not in the request
	case "mcp_servers":
		return value.Get("#").Num > 0
	case "tools":
		return anyActsElsewhere(value)
	case "input":
		for _, item := range value.ForEach {
			if item.IsObject() && (item.Get("type").Str == "mcp_approval_response" || anyActsElsewhere(item.Get("tools"))) {
				return true
			}
		}
	}
	return false
}

// anyActsElsewhere reports whether the provider runs one of tools on an MCP server, or in a container
// that outlives the call.
func anyActsElsewhere(tools gjson.Result) bool {
	for _, tool := range tools.ForEach {
		if tool.Get("type").Str == "mcp" || tool.Get("mcpServers.0").Exists() || tool.Get("mcp_servers.0").Exists() ||
			tool.Get("container").Type == gjson.String || tool.Get("environment.type").Str == "container_reference" {
			return true
		}
	}
	return false
}

// isOllamaField tells Ollama's requests from those to a web application's own /api/chat, which name a
// model too, but also the conversation that they add to.
func isOllamaField(field string) bool {
	switch field {
	case "model", "messages", "prompt", "suffix", "system", "template", "context", "images", "tools", "format", "options",
		"stream", "raw", "think", "keep_alive", "truncate", "shift", "logprobs", "top_logprobs":
		return true
	}
	return false
}
