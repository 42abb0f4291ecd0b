package mosquitto

import (
	"math"
	"strings"
)

// A scope is what an option applies to.
type scope int

const (
	global   scope = iota
	listener       // the latest listener of its file, or else the default one
	security       // listener with per_listener_settings, and otherwise global
	bridge         // the latest connection of its file
)

// An option is what is known of one of Mosquitto's. Unless it is dropped or
// restricts, one of the importer's carry methods deals with it.
type option struct {
	scope   scope
	syntax  syntax
	repeats bool // each line adds to the others
	once    bool // a second line is an error; otherwise it overrides the first

	dropped   string // why it is not carried over, if that opens nothing
	restricts string // why not, if going without it would let more through
	idle      string // a value with which it does nothing
	opens     bool   // whether Mosquitto opens the default listener for it
}

const (
	noPlugins  = "Holdfast loads no plugins; move the users and rules to auth.password_file, auth.acl_file, auth.jwt or auth.http"
	noPSK      = "Holdfast has no TLS-PSK; use certificates"
	noEngine   = "Holdfast has no OpenSSL engines; put the key in a PEM file"
	noCiphers  = "Holdfast's ciphers cannot be chosen; remove the line to accept Go's"
	noSnapshot = "not needed: each change is written as it happens"
	noLogin    = "not needed: a bridge does not log in locally, and no ACL applies to it"
	alwaysOn   = "a bridge is always connected"
	stateTopic = "a bridge's state is published only here, at $SYS/broker/connection/NAME/state"
	logFormat  = "log lines have a fixed form; see log.format"
	supervisor = "leave that to the service manager"
)

var options = map[string]option{
	"allow_duplicate_messages":     {syntax: boolValue, idle: "false", dropped: "a client gets one copy of a message, however many of its filters match"},
	"autosave_interval":            {syntax: limitValue, dropped: noSnapshot},
	"autosave_on_changes":          {syntax: boolValue, dropped: noSnapshot},
	"check_retain_source":          {syntax: boolValue},
	"clientid_prefixes":            {syntax: textValue, restricts: "Holdfast does not admit clients by their id; give them passwords"},
	"connection_messages":          {syntax: boolValue, dropped: "log.level decides what is logged, and connects are published under $SYS"},
	"include_dir":                  {syntax: pathValue, repeats: true, dropped: "Mosquitto ignores it in an included file, and so does the import"},
	"log_dest":                     {syntax: textValue, repeats: true, idle: "stderr", dropped: "Holdfast logs to standard error"},
	"log_facility":                 {syntax: limitValue, dropped: "Holdfast logs to standard error"},
	"log_timestamp":                {syntax: boolValue, idle: "true", dropped: logFormat},
	"log_timestamp_format":         {syntax: textValue, dropped: logFormat},
	"log_type":                     {syntax: oneOf("none", "error", "warning", "notice", "information", "subscribe", "unsubscribe", "websockets", "internal", "debug", "all"), repeats: true},
	"max_inflight_bytes":           {syntax: limitValue, idle: "0", dropped: "messages in flight are limited only by number, with limits.max_inflight"},
	"max_inflight_messages":        {syntax: between(-1, math.MaxUint16)},
	"max_keepalive":                {syntax: shortValue},
	"max_packet_size":              {syntax: between(20, math.MaxInt32)},
	"max_queued_bytes":             {syntax: limitValue},
	"max_queued_messages":          {syntax: limitValue},
	"memory_limit":                 {syntax: upTo(1), idle: "0", dropped: "there is no limit on the whole heap; see queues.memory_limit"},
	"message_size_limit":           {syntax: between(0, 1<<28-1)},
	"per_listener_settings":        {syntax: boolValue},
	"persistence":                  {syntax: boolValue},
	"persistence_file":             {syntax: pathValue, once: true, dropped: "Holdfast does not read Mosquitto's database"},
	"persistence_location":         {syntax: pathValue, once: true},
	"persistent_client_expiration": {syntax: expiryValue},
	"pid_file":                     {syntax: textValue, dropped: "Holdfast writes none; " + supervisor},
	"queue_qos0_messages":          {syntax: boolValue},
	"retain_available":             {syntax: boolValue, idle: "true", dropped: "retained messages are always available"},
	"retry_interval":               {syntax: textValue, dropped: "Mosquitto ignores it too"},
	"set_tcp_nodelay":              {syntax: boolValue, idle: "true", dropped: "TCP_NODELAY is always set"},
	"sys_interval":                 {syntax: shortValue},
	"upgrade_outgoing_qos":         {syntax: boolValue, idle: "false", dropped: "a message is never sent at a higher QoS than it was published with"},
	"user":                         {syntax: textValue, dropped: "Holdfast does not change its user; " + supervisor},
	"websockets_headers_size":      {syntax: shortValue, dropped: "the limit on headers is fixed"},
	"websockets_log_level":         {syntax: limitValue, idle: "0", dropped: "log.level decides what is logged"},

	"acl_file":                       {scope: security, syntax: pathValue, once: true},
	"allow_anonymous":                {scope: security, syntax: boolValue},
	"allow_zero_length_clientid":     {scope: security, syntax: boolValue, opens: true, idle: "true", restricts: "Holdfast gives an id to a client that has none; remove the line to accept that"},
	"auth_plugin_deny_special_chars": {scope: security, syntax: boolValue, dropped: "it is for a plugin"},
	"auto_id_prefix":                 {scope: security, syntax: textValue, dropped: "the ids that Holdfast assigns have a fixed prefix"},
	"password_file":                  {scope: security, syntax: pathValue, once: true, opens: true},
	"plugin":                         {scope: security, syntax: textValue, repeats: true, opens: true, restricts: noPlugins},
	"psk_file":                       {scope: security, syntax: textValue, opens: true, dropped: noPSK}, // psk_hint turns it on

	"bind_address":             {scope: listener, syntax: upTo(1), once: true, opens: true},
	"bind_interface":           {scope: listener, syntax: textValue, opens: true, restricts: "Holdfast binds to addresses; put the interface's address on the listener line instead"},
	"cafile":                   {scope: listener, syntax: pathValue, once: true, opens: true},
	"capath":                   {scope: listener, syntax: pathValue, once: true, opens: true},
	"certfile":                 {scope: listener, syntax: pathValue, once: true, opens: true},
	"ciphers":                  {scope: listener, syntax: textValue, opens: true, restricts: noCiphers},
	"ciphers_tls1.3":           {scope: listener, syntax: textValue, opens: true, restricts: noCiphers},
	"crlfile":                  {scope: listener, syntax: pathValue, once: true, opens: true},
	"dhparamfile":              {scope: listener, syntax: textValue, opens: true, dropped: "not needed: Holdfast offers no DHE ciphers"},
	"http_dir":                 {scope: listener, syntax: textValue, dropped: "Holdfast serves no files"},
	"keyfile":                  {scope: listener, syntax: pathValue, once: true, opens: true},
	"listener":                 {scope: listener, syntax: listenerValue},
	"max_connections":          {scope: listener, syntax: limitValue, opens: true, idle: "-1"},
	"max_qos":                  {scope: listener, syntax: between(0, 2), opens: true, idle: "2", dropped: "every QoS is always available"},
	"max_topic_alias":          {scope: listener, syntax: shortValue},
	"mount_point":              {scope: listener, syntax: textValue, opens: true, restricts: "Holdfast cannot put a listener's topics under a prefix; keep its clients apart with an ACL file"},
	"port":                     {scope: listener, syntax: portValue, opens: true},
	"protocol":                 {scope: listener, syntax: oneOf("mqtt", "websockets"), opens: true, idle: "mqtt"},
	"psk_hint":                 {scope: listener, syntax: textValue, opens: true, restricts: noPSK},
	"require_certificate":      {scope: listener, syntax: boolValue, opens: true, idle: "false"},
	"socket_domain":            {scope: listener, syntax: oneOf("ipv4", "ipv6"), opens: true},
	"tls_engine":               {scope: listener, syntax: textValue, opens: true, restricts: noEngine},
	"tls_engine_kpass_sha1":    {scope: listener, syntax: textValue, opens: true, restricts: noEngine},
	"tls_keyform":              {scope: listener, syntax: oneOf("pem", "engine"), opens: true, idle: "pem", restricts: noEngine},
	"tls_version":              {scope: listener, syntax: tlsVersion, once: true},
	"use_identity_as_username": {scope: listener, syntax: boolValue, opens: true, idle: "false"},
	"use_subject_as_username":  {scope: listener, syntax: boolValue, opens: true, idle: "false"},
	"use_username_as_clientid": {scope: listener, syntax: boolValue, opens: true, idle: "false", restricts: "Holdfast lets clients choose their ids; write %u for %c in the ACL file, and remove the line"},

	"address":                    {scope: bridge, syntax: addressValue, once: true},
	"bridge_alpn":                {scope: bridge, syntax: nameValue, once: true},
	"bridge_attempt_unsubscribe": {scope: bridge, syntax: boolValue, dropped: "a bridge unsubscribes only from topics that it once had"},
	"bridge_bind_address":        {scope: bridge, syntax: textValue, restricts: "a bridge cannot choose the address that it connects from; remove the line to follow the system's routes"},
	"bridge_cafile":              {scope: bridge, syntax: pathValue, once: true},
	"bridge_capath":              {scope: bridge, syntax: pathValue, once: true},
	"bridge_certfile":            {scope: bridge, syntax: pathValue, once: true},
	"bridge_identity":            {scope: bridge, syntax: textValue, restricts: noPSK},
	"bridge_insecure":            {scope: bridge, syntax: boolValue, idle: "false", dropped: "the remote's name is always checked; set server_name to the one in its certificate"},
	"bridge_keyfile":             {scope: bridge, syntax: pathValue, once: true},
	"bridge_max_packet_size":     {scope: bridge, syntax: limitValue},
	"bridge_outgoing_retain":     {scope: bridge, syntax: boolValue},
	"bridge_protocol_version":    {scope: bridge, syntax: oneOf("mqttv31", "mqttv311", "mqttv50")},
	"bridge_psk":                 {scope: bridge, syntax: textValue, restricts: noPSK},
	"bridge_require_ocsp":        {scope: bridge, syntax: boolValue, idle: "false", restricts: "a bridge does not check OCSP; remove the line to accept that"},
	"bridge_tls_version":         {scope: bridge, syntax: tlsVersion, once: true},
	"cleansession":               {scope: bridge, syntax: boolValue},
	"connection":                 {scope: bridge, syntax: upTo(1)},
	"idle_timeout":               {scope: bridge, syntax: limitValue, dropped: alwaysOn},
	"keepalive_interval":         {scope: bridge, syntax: shortValue},
	"local_cleansession":         {scope: bridge, syntax: boolValue, idle: "false", dropped: "a bridge's queue is always kept"},
	"local_clientid":             {scope: bridge, syntax: textValue, dropped: "a bridge's local id is $bridge/NAME"},
	"local_password":             {scope: bridge, syntax: textValue, dropped: noLogin},
	"local_username":             {scope: bridge, syntax: textValue, dropped: noLogin},
	"notification_topic":         {scope: bridge, syntax: textValue, dropped: stateTopic},
	"notifications":              {scope: bridge, syntax: boolValue, dropped: stateTopic},
	"notifications_local_only":   {scope: bridge, syntax: boolValue, dropped: stateTopic},
	"remote_clientid":            {scope: bridge, syntax: nameValue, once: true},
	"remote_password":            {scope: bridge, syntax: textValue, once: true},
	"remote_username":            {scope: bridge, syntax: nameValue, once: true},
	"restart_timeout":            {scope: bridge, syntax: backoffValue},
	"round_robin":                {scope: bridge, syntax: boolValue, idle: "false", dropped: "a bridge has one address"},
	"start_type":                 {scope: bridge, syntax: oneOf("automatic", "lazy", "once"), idle: "automatic", dropped: alwaysOn},
	"threshold":                  {scope: bridge, syntax: limitValue, dropped: alwaysOn},
	"topic":                      {scope: bridge, syntax: topicValue, repeats: true},
	"try_private":                {scope: bridge, syntax: boolValue},
}

var tlsVersion = oneOf("tlsv1.1", "tlsv1.2", "tlsv1.3")

// aliases are the other names of some options.
var aliases = map[string]string{
	"addresses":            "address",
	"auth_plugin":          "plugin",
	"clientid":             "remote_clientid",
	"maximum_qos":          "max_qos",
	"password":             "remote_password",
	"retained_persistence": "persistence",
	"username":             "remote_username",
}

func canonical(name string) string {
	if other, ok := aliases[name]; ok {
		return other
	}
	return name
}

// lookup takes an option that it does not know for one that guards everything.
func lookup(name string) option {
	if o, ok := options[canonical(name)]; ok {
		return o
	}
	o := option{syntax: textValue, repeats: true}
	if strings.HasPrefix(name, "plugin_opt_") || strings.HasPrefix(name, "auth_opt_") {
		o.dropped = "it is for a plugin"
		return o
	}
	if strings.HasPrefix(name, "bridge_") {
		o.scope = bridge
	}
	o.restricts = "Mosquitto 2.0 has no such option, and it may restrict access; correct or remove the line"
	return o
}
