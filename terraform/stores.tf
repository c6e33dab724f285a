resource "aws_elasticache_subnet_group" "redis" {
  name       = var.name
  subnet_ids = [for subnet in aws_subnet.private : subnet.id]
}

resource "aws_elasticache_parameter_group" "redis" {
  name   = var.name
  family = "redis7"
  parameter {
    name  = "maxmemory-policy"
    value = "noeviction" # Redis holds the records, and is no cache.
  }
}

# Without cluster mode: the Lua actions touch keys that they do not declare.
resource "aws_elasticache_replication_group" "redis" {
  replication_group_id       = var.name
  description                = "Sandfarm records and queues"
  engine                     = "redis"
  engine_version             = "7.1"
  node_type                  = var.redis_node_type
  port                       = local.redis_port
  num_cache_clusters         = 2
  automatic_failover_enabled = true
  multi_az_enabled           = true
  at_rest_encryption_enabled = true
  transit_encryption_enabled = true
  auth_token                 = local.secrets.REDIS_PASSWORD
  snapshot_retention_limit   = 7
  parameter_group_name       = aws_elasticache_parameter_group.redis.name
  subnet_group_name          = aws_elasticache_subnet_group.redis.name
  security_group_ids         = [aws_security_group.part["redis"].id]
}

resource "aws_s3_bucket" "objects" {
  bucket_prefix = "${var.name}-"
}

resource "aws_s3_bucket_public_access_block" "objects" {
  bucket                  = aws_s3_bucket.objects.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_policy" "only_tls" {
  bucket = aws_s3_bucket_public_access_block.objects.bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = [aws_s3_bucket.objects.arn, "${aws_s3_bucket.objects.arn}/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false" } }
    }]
  })
}

resource "aws_s3_bucket_lifecycle_configuration" "objects" {
  bucket = aws_s3_bucket.objects.id
  rule {
    id     = "uploads-of-dead-hosts"
    status = "Enabled"
    filter {}
    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

# Outside farm/, so that no host can change what the next one installs.
resource "aws_s3_object" "source" {
  bucket = aws_s3_bucket.objects.id
  key    = "source/${filesha256(var.source_archive)}.tar.gz"
  source = var.source_archive
}
