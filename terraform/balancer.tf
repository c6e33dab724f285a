resource "aws_lb" "api" {
  name            = var.name
  subnets         = [for subnet in aws_subnet.public : subnet.id]
  security_groups = [aws_security_group.part["balancer"].id]
  idle_timeout    = 310 # above the longest `Prefer: wait`, and below the API's keep-alive
  depends_on      = [aws_internet_gateway.farm]
}

resource "aws_lb_target_group" "api" {
  name                 = "${var.name}-api"
  vpc_id               = aws_vpc.farm.id
  port                 = local.api_port
  protocol             = "HTTP"
  deregistration_delay = 120
  health_check {
    # Not /readyz: the group replaces unhealthy hosts, which does not bring Redis back.
    path              = "/healthz"
    interval          = 10
    healthy_threshold = 2
  }
}

resource "aws_lb_listener" "https" {
  load_balancer_arn = aws_lb.api.arn
  port              = 443
  protocol          = "HTTPS"
  ssl_policy        = "ELBSecurityPolicy-TLS13-1-2-2021-06"
  certificate_arn   = var.certificate_arn
  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.api.arn
  }
}
