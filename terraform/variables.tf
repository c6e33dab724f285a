variable "name" {
  description = "Begins the name of every resource."
  type        = string
  default     = "sandfarm"
  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,22}[a-z0-9]$", var.name))
    error_message = "Use 2 to 24 lower-case letters, digits and hyphens."
  }
}

variable "region" {
  type = string
}

variable "zones" {
  description = "Availability zones that offer the workers' instance type."
  type        = list(string)
  validation {
    condition     = length(distinct(var.zones)) >= 2 && length(var.zones) <= 8
    error_message = "Name two to eight zones: the load balancer and Redis's replica need two."
  }
}

variable "vpc_cidr" {
  type    = string
  default = "10.80.0.0/16"
}

variable "domain" {
  description = "The API's host name."
  type        = string
}

variable "port_domain" {
  description = "Sandboxes' ports are served below this domain, if one is given."
  type        = string
  default     = ""
}

variable "certificate_arn" {
  description = "An ACM certificate for the domain, and for *.PORT_DOMAIN."
  type        = string
}

variable "client_cidrs" {
  description = "The IPv4 ranges that may reach the load balancer."
  type        = set(string)
}

variable "secrets_file" {
  description = "What deploy/make-secrets printed."
  type        = string
  validation {
    condition     = can(regex("(?m)^REDIS_PASSWORD=[A-Za-z0-9]{16,128}\\s*$", replace(file(var.secrets_file), "\uFEFF", "")))
    error_message = "The file must exist, and have a REDIS_PASSWORD of 16 to 128 letters and digits. deploy/make-secrets writes one."
  }
}

variable "source_archive" {
  description = "The Sandfarm that hosts install, from `git archive --output FILE.tar.gz HEAD`."
  type        = string
}

variable "settings" {
  description = "Further SANDFARM_* and OTEL_* variables for every role. They are not kept secret."
  type        = map(string)
  default     = {}
  validation {
    condition     = alltrue([for name, value in var.settings : can(regex("^(SANDFARM|OTEL)_[A-Z0-9_]+=[^\\s'\"\\\\]*$", "${name}=${value}"))])
    error_message = "Names begin with SANDFARM_ or OTEL_, and values have no space, quote or backslash."
  }
}

variable "control" {
  description = "The hosts of the API and the scheduler."
  type = object({
    instance_type = optional(string, "c6i.xlarge")
    count         = optional(number, 2)
  })
  default = {}
}

variable "workers" {
  description = "The hosts of sandboxes. They have one instance type, since a snapshot is tied to its CPU model."
  type = object({
    instance_type  = optional(string, "m6i.metal")
    min            = optional(number, 1)
    max            = optional(number, 4)
    disk_gib       = optional(number, 1000)
    demand_percent = optional(number, 70)
    smt            = optional(bool, false) # twice the CPUs, for tenants who trust each other
  })
  default = {}
  validation {
    condition     = can(regex("\\.metal", var.workers.instance_type))
    error_message = "Firecracker needs KVM: name an x86-64 bare-metal type."
  }
}

variable "drain_timeout_s" {
  description = "How long a worker may drain before it is terminated all the same."
  type        = number
  default     = 3600
  validation {
    condition     = var.drain_timeout_s >= 30 && var.drain_timeout_s <= 7200
    error_message = "A lifecycle hook waits for 30 to 7200 seconds."
  }
}

variable "redis_node_type" {
  description = "docs/hosting/sizing.md says how much memory a load needs."
  type        = string
  default     = "cache.r7g.large"
}

variable "firecracker" {
  description = "An official release, and the SHA-256 of its x86_64.tgz."
  type        = object({ version = string, sha256 = string })
  default = {
    version = "v1.17.0"
    sha256  = "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558"
  }
}

variable "key_name" {
  description = "An EC2 key pair for the user `admin`. No security group opens SSH: add a rule when you need it."
  type        = string
  default     = null
}

variable "image_id" {
  description = "A Debian 12 AMI. Saved memory loads only on the kernel that saved it, so there is no default that moves."
  type        = string
  validation {
    condition     = can(regex("^ami-[0-9a-f]+$", var.image_id))
    error_message = "Name one AMI by its id. An alias such as resolve:ssm would change the kernel unasked."
  }
}
